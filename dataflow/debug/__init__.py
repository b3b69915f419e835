"""Ways to look inside a model and its runs."""
