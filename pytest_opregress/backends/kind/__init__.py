"""Real nodes and containers, through kind."""
