"""Gives an operation its kernel calls, where there are kernels for it."""

from __future__ import annotations

import importlib
import pkgutil

from dataflow.native import kernels
from dataflow.native.site import Site
from dataflow.native.threads import spread
from dataflow.planning.stage import Operation
from dataflow.settings import Settings
from tensor_map.dtypes import STRING

for _module in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."):
    importlib.import_module(_module.name)


def lower(operation: Operation, depth: int, settings: Settings) -> None:
    for entry in filter(None, (*operation.inputs, *operation.outputs)):
        if entry.dtype == STRING:
            return
    if operation.inputs and not any(entry.size for entry in filter(None, operation.outputs)):
        operation.calls = []
        return
    site = Site(operation.outputs, depth, settings.threads)
    calls = site.lower(operation.node, operation.inputs, operation.outputs)
    if calls is not None:
        operation.calls = [spread(call, settings.threads) for call in calls]
        operation.scratch = site.temporaries
