"""Nodes whose kubelet is simulated."""
