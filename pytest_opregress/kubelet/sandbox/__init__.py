"""Runs containers with no Docker and no root, on Linux namespaces and bubblewrap."""
