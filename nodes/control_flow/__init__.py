"""Operators that run subgraphs: If, Loop and Scan."""
