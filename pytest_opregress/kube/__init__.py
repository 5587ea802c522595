"""Thin access to the Kubernetes API."""
