"""Passes on quantised networks, which keep values in bytes from layer to layer."""
