"""Kernels, one family a file, each with the functions that lower nodes to it."""
