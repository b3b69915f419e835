"""`compare`: the first node that differs from a reference."""
