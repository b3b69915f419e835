"""Kernels for the nodes that only passes make."""
