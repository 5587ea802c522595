"""When a wait ends, what rest and health are, and what reproduces a symptom. It reads no clock and no cluster."""
