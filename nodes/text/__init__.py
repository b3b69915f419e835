"""Operators on text. A string tensor is an object array of `str`."""
