"""Kernels that resample images, rearrange their blocks or work on regions of them."""
