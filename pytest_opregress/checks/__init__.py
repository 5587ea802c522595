"""Judging a cluster's objects. Objects go in, findings come out; nothing here does I/O."""
