"""What OLM v0 makes of a bundle, and what it refuses. Nothing here talks to a cluster."""
