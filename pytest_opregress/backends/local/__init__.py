"""Kubernetes' server programs as local processes, for any backend that needs them."""
