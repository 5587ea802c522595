"""Turning a path into Kubernetes objects."""
