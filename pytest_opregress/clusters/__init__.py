"""Making, sharing and resetting clusters."""
