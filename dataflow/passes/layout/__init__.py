"""Passes that choose the order of axes and arrange convolutions, so that fewer elements move."""
