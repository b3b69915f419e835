"""What each operator means: its attributes, its shape rule and its in-place NumPy step."""

from nodes.custom import register
from nodes.node import Node, Step

__all__ = ["Node", "Step", "register"]
