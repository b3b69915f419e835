"""Passes that make a graph simpler. Each is a function of an `Editor`, in a file of its own."""
