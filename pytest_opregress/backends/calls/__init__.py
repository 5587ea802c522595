"""How the API server calls this process."""
