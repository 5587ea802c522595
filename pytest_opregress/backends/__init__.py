"""Making, sharing and resetting clusters. The runner sees only `interface`."""
