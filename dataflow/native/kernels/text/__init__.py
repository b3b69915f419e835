"""Kernels on text. They call CPython, so they hold the GIL."""
