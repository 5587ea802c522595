"""A module for each action of a step."""
