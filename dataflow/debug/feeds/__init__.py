"""Feeds from files or drawn at random, and results to files."""
