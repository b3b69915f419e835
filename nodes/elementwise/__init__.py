"""Operators that compute each output element from the input elements in its place."""
