"""Turns the functions that write kernels into machine code that can be called."""
