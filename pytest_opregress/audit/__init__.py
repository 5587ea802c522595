"""Running an operator through the library of cluster shapes."""
