"""Installs OLM bundles, and imitates OLM where none runs."""
