"""Nodes that no model file holds. Only passes make them."""
