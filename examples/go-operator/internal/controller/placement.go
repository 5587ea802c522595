//go:build !buggy

package controller

import corev1 "k8s.io/api/core/v1"

// The operand's image is built only for Linux, and the scheduler does not look at images.
func operandNodeSelector() map[string]string {
	return map[string]string{corev1.LabelOSStable: "linux"}
}
