"""The `apply` step."""
