"""What sets one Kubernetes distribution apart from another."""
