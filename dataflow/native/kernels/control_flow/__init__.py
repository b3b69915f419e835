"""Kernels for If, Loop and Scan."""
