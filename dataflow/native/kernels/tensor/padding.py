"""Pad and Tile, as strided copies."""

from __future__ import annotations

import math

from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Argument, Inside
from dataflow.native.kernels.strides import strides_of
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.tensor.movement import Tile
from nodes.tensor.padding import Box, Pad
from tensor_map.entries import Entry


def _place(entry: Entry, box: Box) -> tuple[Argument, list[int]]:
    """Where a box of the entry starts, and its strides."""
    pairs = list(zip(box, strides_of(entry.shape), strict=True))
    start = sum(run.start * stride for run, stride in pairs)
    return Inside(entry, start), [run.step * stride for run, stride in pairs]


@lowers(Pad)
def lower_pad(
    node: Pad,
    context: LoweringContext,
    x: Entry,
    pads: Entry | None = None,
    value: Entry | None = None,
    axes: Entry | None = None,
) -> Lowered:
    specs = [None if entry is None else entry.tensor for entry in (pads, axes)]
    widths = node.widths(x.rank, *specs) or []
    fill = node.default_value(x.dtype) if value is None or value.size != 1 else value
    calls = []
    for origin, read, written in node.moves(x.shape, widths):
        shape = [run.length for run in written]
        source: tuple[Argument, list[int]] = (fill, [0] * x.rank)
        if origin != "value":
            source = _place(x if origin == "input" else context.out, read)
        calls.append(strided_copy(x.dtype, shape, *source, *_place(context.out, written)))
    return calls


@lowers(Tile)
def lower_tile(node: Tile, context: LoweringContext, x: Entry, repeats: Entry) -> Lowered:
    """An axis at a time, from the last, so that the later copies move long runs."""
    axes = [axis for axis in range(x.rank) if x.shape[axis] != context.out.shape[axis]]
    calls = []
    for axis in reversed(axes):
        shape = (*x.shape[:axis], *context.out.shape[axis:])
        out = context.out if axis == axes[0] else context.scratch(shape, x.dtype)
        run, times = math.prod(x.shape[axis:]), shape[axis] // x.shape[axis]
        loops = [(x.size // run, run, times * run), (times, 0, run)]
        if run > 1:
            loops.sort()  # the kernel itself runs the longer loop
        sizes, reads, writes = zip(*loops, (run, 1, 1), strict=True)
        calls.append(strided_copy(x.dtype, sizes, x, reads, out, writes))
        x = out
    return calls
