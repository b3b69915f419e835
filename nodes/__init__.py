"""What each operator means: its attributes, its shape rule and its in-place NumPy step.

Importing the package imports every module in it, and so registers every operator.
"""

import importlib
import pkgutil

from nodes.custom import register
from nodes.node import Node, Step

__all__ = ["Node", "Step", "register"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
