"""Scaled dot-product attention, and the nodes that are lowered to it."""
