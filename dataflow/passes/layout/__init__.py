"""Passes that choose the order of axes, so that fewer elements move."""
