"""Operators that make, move or pick elements, and those on sequences and optionals."""
