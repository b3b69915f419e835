"""What planning asks of the native engine: kernel calls for operations, and tables for stages."""

from __future__ import annotations

import importlib
import pkgutil

from dataflow.native import kernels
from dataflow.native.context import LoweringContext
from dataflow.native.runtime.tables import tables_for
from dataflow.native.runtime.threads import share_between_threads
from dataflow.planning.stage import Operation, Stage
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
    context = LoweringContext(operation.outputs, depth, settings.threads, settings.weights)
    calls = context.lower(operation.node, operation.inputs, operation.outputs)
    if calls is not None:
        operation.calls, operation.scratch = calls, context.temporaries


def encode(stage: Stage, settings: Settings) -> None:
    """Give a stage whose buffers are placed its tables."""
    share_between_threads(stage.actions, settings.threads)
    stage.tables = tables_for(stage.actions)
