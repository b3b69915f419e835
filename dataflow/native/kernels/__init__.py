"""Kernels, each beside the functions that lower nodes to it. docs/extending.md has the recipe.

A folder holds a family of operators, and is imported when a model first needs it. The files here
hold what the families share, and lower no node.
"""
