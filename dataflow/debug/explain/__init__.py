"""`explain`: what is slow, and what to do about it."""
