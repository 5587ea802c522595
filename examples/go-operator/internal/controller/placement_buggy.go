//go:build buggy

package controller

// This is placement.go before its fix. It is kept so that the scenario can reproduce the bug.
func operandNodeSelector() map[string]string {
	return nil
}
