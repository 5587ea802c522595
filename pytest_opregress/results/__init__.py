"""What a test finds and how it ends: causes, findings, notes, verdicts and the result."""
