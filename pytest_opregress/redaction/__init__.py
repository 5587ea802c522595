"""Finds the passwords in what a test is given, and their places in text."""
