"""Einsum, Det and Trilu."""
