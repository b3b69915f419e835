"""Kernels for elementwise nodes."""
