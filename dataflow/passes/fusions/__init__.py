"""Passes that put a faster node in place of a pattern."""
