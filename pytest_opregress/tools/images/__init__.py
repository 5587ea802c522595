"""Real container images: fetching, caching and unpacking them without a container engine."""
