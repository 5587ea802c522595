"""Someone's own cluster, on which a test may remove only what it made, and must restore what it changed."""
