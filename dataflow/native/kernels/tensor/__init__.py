"""Kernels that move or pick elements."""
