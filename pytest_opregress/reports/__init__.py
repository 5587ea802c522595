"""Views of results: terminal, JSON, Markdown and evidence files."""
