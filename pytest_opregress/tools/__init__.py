"""Finding, fetching and running programs."""
