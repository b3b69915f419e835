"""Kernels that resample images or rearrange their blocks."""
