"""The float matrix product, which attention and the recurrent layers also call."""
