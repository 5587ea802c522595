"""Finds the passwords in what a test is given, and their places in text. `kube.secrets` puts the two together."""
