"""Binds stages to memory, and walks them."""
