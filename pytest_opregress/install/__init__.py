"""Brings manifests, kustomizations and charts into the cluster."""
