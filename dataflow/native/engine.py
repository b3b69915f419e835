"""The native engine: kernel calls for operations, and a table for each stage."""

from __future__ import annotations

from typing import Any

from dataflow.failures import CompileError, warn_of_fallback
from dataflow.native.context import LoweringContext
from dataflow.native.jit import compiler
from dataflow.native.runtime.clock import add_clock, ticks_per_second
from dataflow.native.runtime.entry import builtin_repeat, builtin_run, make_builtin
from dataflow.native.runtime.tables import Table
from dataflow.native.runtime.threads import share_between_threads
from dataflow.planning.actions import Operation
from dataflow.planning.engine import Engine, Runnable, Shortcut, StepSource
from dataflow.planning.stage import Stage
from tensor_map.dtypes import Array


def start() -> None:
    """Raises if the kernels that every session needs cannot be had."""
    compiler.start()
    builtin_repeat.compile_ahead()
    builtin_run.compile_ahead()


class NativeEngine(Engine):
    is_native = True

    def lower(self, operation: Operation) -> None:
        if operation.inputs and not any(entry.size for entry in filter(None, operation.outputs)):
            operation.calls = []
            return
        context = LoweringContext(operation.outputs, self.settings, self.weights)
        try:
            calls = context.lower(operation.node, operation.inputs, operation.outputs)
        except CompileError as error:
            warn_of_fallback(f"{error}; using NumPy for such steps")
            return
        if calls is not None:
            operation.calls, operation.scratch = calls, context.temporaries

    def encode(self, stage: Stage) -> int:
        try:
            share_between_threads(stage.actions, self.settings.threads)
        except CompileError as error:
            warn_of_fallback(f"{error}; using one thread")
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
