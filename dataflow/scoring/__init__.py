"""Scores rows of a table: columns in, by name, and flat columns out."""
