"""A real control plane as local processes."""
