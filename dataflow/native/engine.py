"""The native engine: kernel calls for operations, and a table for each stage."""

from __future__ import annotations

from contextlib import AbstractContextManager

import numpy as np

from dataflow.failures import CompileError, warn_of_fallback
from dataflow.native.context import LoweringContext
from dataflow.native.declining import Declined
from dataflow.native.jit import compiler
from dataflow.native.overwriting import overwritable_inputs
from dataflow.native.runtime.checksum import checksum_blocks
from dataflow.native.runtime.clock import add_clock, ticks_per_second
from dataflow.native.runtime.converters import converter_for
from dataflow.native.runtime.encoding import table_of
from dataflow.native.runtime.entry import builtin_repeat, builtin_run, builtin_walk
from dataflow.native.runtime.map_feeds import map_converter_for
from dataflow.native.runtime.threads import share_between_threads
from dataflow.planning.actions import Operation, Reason
from dataflow.planning.engine import Engine, EntryPoint
from dataflow.planning.stage import Stage
from tensor_map.dtypes import Array, DType
from tensor_map.sizes.specs import MapSpec

_ENTRY_POINTS = {
    "repeat": builtin_repeat,
    "run": builtin_run,
    "walk": builtin_walk,
    "checksum": checksum_blocks,
}


def start() -> None:
    """Raises if the kernels that every session needs cannot be had."""
    compiler.start()
    with compiler.overlapping():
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
        except Declined as declined:
            operation.declined = declined.reason
        except CompileError as error:
            warn_of_fallback(f"{error}; using NumPy for such steps")
            operation.declined = Reason(str(error), "Report this, with the model if you can.")
        else:
            operation.calls, operation.scratch = calls, context.temporaries
            operation.padded_columns = context.padded_columns
            operation.kernels_overwrite = overwritable_inputs(
                calls, operation.inputs, operation.outputs
            )

    def encode(self, stage: Stage) -> int:
        try:
            share_between_threads(stage.actions, self.settings.threads)
        except CompileError as error:
            warn_of_fallback(f"{error}; using one thread")
        table = stage.encoding = table_of(stage)
        # What a pinned plan points to may have been made for its shape alone.
        arrays = [one for one in table.referents if isinstance(one, np.ndarray)]
        return sum(array.nbytes for array in arrays) if stage.pinned_by else 0

    def overlapping(self) -> AbstractContextManager[None]:
        return compiler.overlapping()

    def entry_point(self, name: EntryPoint) -> str:
        return _ENTRY_POINTS[name].compiled().symbol

    def converter(self, taken: type, kind: DType | MapSpec) -> str | None:
        try:
            if isinstance(kind, MapSpec):
                compiled = map_converter_for(taken, kind)
            else:
                compiled = converter_for(taken, kind)
        except CompileError as error:
            warn_of_fallback(f"{error}; converting feeds with NumPy")
            return None
        return None if compiled is None else compiled.symbol

    def lower_reading(self, operation: Operation, total: Array) -> float:
        operation.calls = [add_clock(total=total)]
        return ticks_per_second()
