"""Passes that put faster nodes in place of a pattern. Each module has `fuse` and its `ORDER`."""

import importlib
import pkgutil
from collections.abc import Callable

from dataflow.passes.editor import Editor

_modules = [importlib.import_module(m.name) for m in pkgutil.iter_modules(__path__, f"{__name__}.")]
_passes = sorted((m for m in _modules if hasattr(m, "ORDER")), key=lambda module: module.ORDER)

FUSIONS: list[Callable[[Editor], None]] = [module.fuse for module in _passes]
