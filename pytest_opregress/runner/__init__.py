"""Performing steps on a cluster and reaching a verdict."""
