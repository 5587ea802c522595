"""Runs a pod's programs in namespaces of their own, with a network, DNS and Services."""
