"""Einsum and Trilu."""
