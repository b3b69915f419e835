"""All that `explain` and the page read of a plan, in terms that outlast the planner's own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dataflow.debug.profile.stopwatch import Timing
from dataflow.debug.show.rows import layout_of
from dataflow.planning.actions import Operation
from dataflow.planning.engine import Engine
from dataflow.planning.stage import Stage
from nodes.custom import is_custom
from nodes.support.subgraphs import SubgraphNode
from tensor_map.dtypes import BOOL, FLOAT32, INT64, STRING, DType, dtype_name, is_integer
from tensor_map.entries import Entry, Home
from tensor_map.interruptions import reraise_interruption
from tensor_map.recording import value_of
from tensor_map.sheltering import imported
from tensor_map.specs import TensorSpec, freeze


class Reason(NamedTuple):
    """Why a step runs on NumPy, and what its user can do."""

    cause: str
    advice: str


class Block(NamedTuple):
    """Bytes of an arena, from its `first` step to its `last`, and the values that lie in them."""

    offset: int
    nbytes: int
    first: int
    last: int
    values: list[str]


class Arena(NamedTuple):
    nbytes: int
    blocks: list[Block]


def why_numpy(timing: Timing, engine: Engine) -> Reason:
    """For a step that the native engine left to NumPy. Every such reason comes from here."""
    node, operation = timing.node, timing.operation
    if isinstance(node, SubgraphNode):
        return Reason(
            "the shapes in its body change from one pass to the next, or follow the data",
            "Carry values of one shape, and give the loop a count that is known beforehand.",
        )
    if operation is None:
        return Reason(
            "only running it tells the size of its result, so the call returns to Python there",
            "Keep a fixed size, with a mask or TopK, or do this part after the model.",
        )
    if is_custom(type(node)):
        return Reason("it is a custom operator", "Spell it with standard operators.")
    lowerings = imported("dataflow.native.context")
    if lowerings._lowering_of(type(node)) is None:
        return Reason(
            "there is no kernel for this operator",
            "Export it as other operators, or do this part outside the model.",
        )
    operands = [entry for entry in (*operation.inputs, *operation.outputs) if entry is not None]
    if type(node) not in lowerings._taking_objects and any(x.dtype == STRING for x in operands):
        return Reason(
            "its kernel takes no text, sequence or map", "Turn them into numbers before the model."
        )
    if type(node) not in lowerings._taking_empty and any(map(_is_empty, operation.inputs)):
        return Reason("an input is empty in this call", "Calls with other sizes may be native.")
    for dtype in dict.fromkeys(entry.dtype for entry in operands):
        for usual in (INT64, FLOAT32) if is_integer(dtype) else (FLOAT32,):
            if dtype not in (usual, BOOL, STRING) and _is_native_in(
                usual, dtype, operation, engine
            ):
                cause = f"its kernel does not take {dtype_name(dtype)}"
                return Reason(cause, f"Export this part in {usual}, if that holds its values.")
    return Reason(
        "its kernel does not take these attributes or shapes",
        "`dataflow show --node` prints them; the operator's defaults are likelier to be native.",
    )


def arenas_of(stages: Sequence[Stage]) -> Iterator[Arena]:
    """One for each stage that has any bytes."""
    for stage in stages:
        layout, lifetimes = layout_of(stage), stage.arena.lifetimes
        values: list[list[str]] = [[] for _ in lifetimes]
        for name, entry in stage.entries.items():
            buffer = entry.buffer
            if buffer is not None and buffer.home is Home.ARENA and buffer.index >= 0:
                values[buffer.index].append(name)
        lengths = [value_of(lifetime.nbytes) for lifetime in lifetimes]
        parts = zip(layout.offsets, lengths, lifetimes, values, strict=True)
        blocks = [Block(at, size, one.first, one.last, names) for at, size, one, names in parts]
        if layout.nbytes:
            yield Arena(layout.nbytes, [block for block in blocks if block.nbytes])


def _is_empty(entry: Entry | None) -> bool:
    return entry is not None and not value_of(entry.size) and entry.value is None


def _is_native_in(usual: DType, dtype: DType, operation: Operation, engine: Engine) -> bool:
    """Whether it would have a kernel, were its operands of `dtype` of the `usual` type."""

    def changed(entry: Entry | None) -> Entry | None:
        if entry is None or not entry.is_tensor:
            return entry
        wanted = usual if entry.dtype == dtype else entry.dtype
        if entry.value is not None:
            return Entry(TensorSpec.of(freeze(entry.value.real.astype(wanted))))
        return Entry(TensorSpec(wanted, tuple(map(value_of, entry.shape))))

    inputs, outputs = list(map(changed, operation.inputs)), list(map(changed, operation.outputs))
    trial = Operation(operation.node, inputs, outputs)
    try:
        engine.lower(trial)
    except Exception as error:  # the operator may not allow that type, which no lowering expects
        reraise_interruption(error)
    return trial.is_native
