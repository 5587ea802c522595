"""A test's live cluster, as each step uses it: looking, waiting and writing."""
