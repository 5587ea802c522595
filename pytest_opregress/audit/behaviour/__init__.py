"""The shapes that judge an operator by itself: the same spec must lead to the same objects."""
