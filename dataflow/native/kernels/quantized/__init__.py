"""Kernels on quantised tensors."""
