"""Decides which buffers are written over, and where each one lies in its stage's block."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dataflow.planning.stage import Action, Branch, Operation, flatten
from tensor_map.entries import Buffer, Entry
from tensor_map.layout import Layout, Lifetime, lay_out


def place_buffers(
    depth: int,
    inputs: Iterable[Entry],
    actions: Sequence[Action],
    kept: Iterable[Entry],
    reuse: bool,
) -> Layout:
    """`inputs` are written before the first action, and `kept` are read after the last."""
    flat = list(flatten(actions))
    end = len(flat) + 1
    buffers: dict[Buffer, None] = {}

    def touch(entries: Iterable[Entry | None], position: int) -> None:
        for entry in entries:
            buffer = entry and entry.buffer
            if buffer and buffer.stage == depth and buffer.in_arena:
                if buffer not in buffers:
                    buffers[buffer] = None
                    buffer.first = position
                buffer.last = position if reuse else end

    touch(inputs, 0)
    for position, action in enumerate(flat, 1):
        if isinstance(action, Branch):
            touch((action.condition,), position)
        else:
            touch((*action.inputs, *action.outputs, *action.scratch), position)
    touch(kept, end)

    for position, action in enumerate(flat, 1):
        if isinstance(action, Operation) and action.node.overwritable:
            _write_in_place(action, position, depth)

    roots = [buffer for buffer in buffers if buffer.overwrites is None]
    layout = lay_out([Lifetime(buffer.nbytes, buffer.first, buffer.last) for buffer in roots])
    for buffer, offset in zip(roots, layout.offsets, strict=True):
        buffer.offset = offset
    for buffer in buffers:
        if buffer.overwrites is not None:
            buffer.offset = buffer.overwrites.offset
    return layout


def _write_in_place(operation: Operation, position: int, depth: int) -> None:
    out, allowed = operation.outputs[0], operation.node.overwritable
    if out is None or out.buffer is None or out.buffer.first != position:
        return
    for entry in operation.inputs:
        if entry is None or (buffer := entry.buffer) is None:
            continue
        if buffer.stage != depth or buffer.last != position or buffer.count != out.size:
            continue
        if all(
            index in allowed and other.shape == out.shape and other.dtype == out.dtype
            for index, other in enumerate(operation.inputs)
            if other is not None and other.buffer is buffer
        ):
            root = out.buffer.overwrites = buffer.overwrites or buffer
            root.last = out.buffer.last
            return
