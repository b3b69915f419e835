"""Passes that remove nodes, or rewrite them as plainer ones. None of them fuses."""
