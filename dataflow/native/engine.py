"""The native engine: kernel calls for operations, and a table for each stage."""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any

from dataflow.native import kernels
from dataflow.native.context import LoweringContext
from dataflow.native.runtime.clock import add_clock, ticks_per_second
from dataflow.native.runtime.entry import builtin_repeat, make_builtin
from dataflow.native.runtime.tables import Table
from dataflow.native.runtime.threads import share_between_threads
from dataflow.planning.actions import Operation
from dataflow.planning.engine import Engine, Runnable, Shortcut, StepSource
from dataflow.planning.stage import Stage
from tensor_map.dtypes import Array

for _module in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."):
    importlib.import_module(_module.name)


class NativeEngine(Engine):
    is_native = True

    def lower(self, operation: Operation) -> None:
        if operation.inputs and not any(entry.size for entry in filter(None, operation.outputs)):
            operation.calls = []
            return
        context = LoweringContext(operation.outputs, self.settings, self.weights)
        calls = context.lower(operation.node, operation.inputs, operation.outputs)
        if calls is not None:
            operation.calls, operation.scratch = calls, context.temporaries

    def encode(self, stage: Stage) -> int:
        share_between_threads(stage.actions, self.settings.threads)
        table = stage.encoding = Table(stage, releases_objects=self.settings.reuse_memory)
        # What a pinned plan points to may have been made for its shape alone.
        return sum(array.nbytes for array in table.arrays) if stage.pinned_by else 0

    def bind(self, stage: Stage, source: StepSource) -> Runnable:
        table: Table = stage.encoding
        return table.bind(stage, source)

    def shortcut(self, idle: list[Any]) -> Shortcut:
        repeat: Shortcut = make_builtin(builtin_repeat, (idle.pop, idle, "recent"))
        return repeat

    def lower_reading(self, operation: Operation, total: Array) -> float:
        operation.calls = [add_clock(total=total)]
        return ticks_per_second()
