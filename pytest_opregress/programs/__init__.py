"""Finds, downloads and caches Kubernetes' programs."""
