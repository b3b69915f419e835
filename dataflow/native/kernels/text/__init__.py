"""Kernels on text. Those that call CPython hold the GIL."""
