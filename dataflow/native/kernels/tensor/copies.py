"""Strided copies: Slice, Expand, Tile, Concat, Split and fills."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import NUMBERS
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.calls import Call, Inside, Strided, strides_of
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.objects import moving_text
from dataflow.native.kernels.strides import (
    InMatrix,
    OutMatrix,
    as_matrices,
    broadcast_strides,
    repeated,
)
from dataflow.native.kernels.tensor.bits import as_bits, seen_as
from dataflow.native.overwriting import overwriting
from nodes.tensor.generators import ConstantOfShape, Range, shape_from
from nodes.tensor.movement import Concat, Expand, Slice, Split, Tile
from nodes.tensor.views import Copy
from tensor_map.dtypes import INT64, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.recording import allows_shortcut, is_recorded, value_of

_WORK_PER_ELEMENT = 4
_LEAST_BYTES_FOR_MEMCPY = 2048  # the C library moves long runs without reading the target first


@kernel
def copy_matrix(k: Builder, source: InMatrix, target: OutMatrix, *, dtype: DType) -> None:
    """They do not overlap, unless they are the very same elements, as after `whole_copy`."""
    k.return_if(source.start.address == target.start.address, 0)
    (rows, columns), lanes = target.shape, k.target.lanes(dtype)
    some_rows, (first, stop) = k.share_matrix(rows, columns, rows >= k.parts, column_unit=64)
    count, source_step, target_step = stop - first, *(one.strides[1] for one in (source, target))
    is_run = (count >= lanes) & (target_step == 1) & ((source_step == 1) | (source_step == 0))
    is_long = (count >= _LEAST_BYTES_FOR_MEMCPY // dtype.itemsize) & (source_step == 1)
    with k.when(~is_run), k.loop(*some_rows) as row, k.loop(first, stop) as column:
        target[row, column] = source[row, column]
    with k.when(is_run & is_long), k.loop(*some_rows) as row:
        k.copy(target.pointer(row, first), source.pointer(row, first), count)
    with k.when(is_run & ~is_long):
        for fills in k.either(source_step == 0):
            with k.loop(*some_rows) as row:
                filler = source[row, 0].splat(lanes)
                with k.loop(first, stop, lanes) as column:
                    start = column.at_most(stop - lanes)  # the last vector overlaps
                    vector = filler if fills else (source.pointer(row) + start).load(lanes)
                    (target.pointer(row) + start).store(vector)


def strided_copy(
    dtype: DType,
    shape: Sequence[int],
    source: Any,
    source_strides: Sequence[int],
    target: Any,
    target_strides: Sequence[int] | None = None,
) -> Call:
    """Strides count elements; the target is contiguous by default."""
    bits, strides = as_bits(dtype), [source_strides, target_strides or strides_of(shape)]
    if bits is None:  # as pairs of words
        bits, shape = INT64, (*shape, 2)
        strides = [[*(2 * stride for stride in one), 1] for one in strides]
    outer, (read, written) = as_matrices(
        Strided(seen_as(source, bits), shape, strides[0]),
        Strided(seen_as(target, bits), shape, strides[1]),
    )
    work = math.prod(written.shape) * _WORK_PER_ELEMENT
    call = copy_matrix(source=read, target=written, dtype=bits, work=work)
    return repeated(call, outer, "source", "target")


def whole_copy(x: Entry, out: Entry) -> Call:
    """For a node that changes a part of its input. It costs nothing if nothing else reads `x`."""
    return overwriting(strided_copy(x.dtype, (x.size,), x, (1,), out), [x])


@lowers(Copy, Expand, takes_objects=True)
@moving_text
def lower_broadcast(node: Copy | Expand, context: LoweringContext, x: Entry, *_: Entry) -> Lowered:
    out = context.out
    return strided_copy(x.dtype, out.shape, x, broadcast_strides(x.shape, out.shape), out)


@lowers(ConstantOfShape)
def lower_fill(node: ConstantOfShape, context: LoweringContext, shape: Entry) -> Lowered:
    return strided_copy(context.out.dtype, (context.out.size,), node.value, (0,), context.out)


@lowers(Tile)
def lower_tile(node: Tile, context: LoweringContext, x: Entry, repeats: Entry) -> Lowered:
    """An axis at a time, from the last, so that the later copies move long runs."""
    counts: Any = shape_from(repeats.tensor)
    axes = [axis for axis, count in enumerate(counts) if is_recorded(count) or count != 1]
    if not axes:
        return strided_copy(x.dtype, (x.size,), x, (1,), context.out)
    calls = []
    for axis in reversed(axes):
        shape = (*x.shape[:axis], *context.out.shape[axis:])
        out = context.out if axis == axes[0] else context.scratch(shape, x.dtype)
        run, times = math.prod(x.shape[axis:]), counts[axis]
        loops = [(math.prod(x.shape[:axis]), run, times * run), (times, 0, run)]
        if value_of(run) > 1:  # the kernel itself runs the longer loop; either order is right
            loops.sort(key=lambda loop: value_of(loop[0]))
        sizes, reads, writes = zip(*loops, (run, 1, 1), strict=True)
        calls.append(strided_copy(x.dtype, sizes, x, reads, out, writes))
        x = out
    return calls


@lowers(Slice, takes_objects=True)
@moving_text
def lower_slice(node: Slice, context: LoweringContext, x: Entry, *bounds: Entry | None) -> Lowered:
    ranges = (
        node.ranges(x.shape, *[None if entry is None else entry.tensor for entry in bounds]) or []
    )
    pairs = list(zip(ranges, strides_of(x.shape), strict=True))
    first = Inside(x, sum(start * stride for (start, _, _), stride in pairs))
    strides = [step * stride for (_, _, step), stride in pairs]
    return strided_copy(x.dtype, context.out.shape, first, strides, context.out)


@lowers(Concat, takes_empty=True, takes_objects=True)
@moving_text
def lower_concat(node: Concat, context: LoweringContext, *parts: Entry) -> Lowered:
    # An empty part may have any shape. Those that fit are copied even if they are empty, since a
    # guard on each of many counts would multiply the plans.
    out, axis = context.out, node.axis % context.out.rank
    others = out.shape[:axis] + out.shape[axis + 1 :]
    parts = tuple(
        part
        for part in parts
        if part.rank == out.rank
        and not allows_shortcut(part.size, 0)
        and part.shape[:axis] + part.shape[axis + 1 :] == others
    )
    strides = strides_of(context.out.shape)
    starts = itertools.accumulate((part.shape[node.axis] for part in parts), initial=0)
    places = (Inside(context.out, start * strides[node.axis]) for start in starts)
    return [
        strided_copy(part.dtype, part.shape, part, strides_of(part.shape), place, strides)
        for part, place in zip(parts, places, strict=False)
    ]


@lowers(Split, takes_objects=True)
@moving_text
def lower_split(
    node: Split, context: LoweringContext, x: Entry, split: Entry | None = None
) -> Lowered:
    strides = strides_of(x.shape)
    specs = node.determine_output_shape(x.tensor, None if split is None else split.tensor)
    starts = itertools.accumulate((spec.concrete_shape[node.axis] for spec in specs), initial=0)
    return [
        strided_copy(x.dtype, out.shape, Inside(x, start * strides[node.axis]), strides, out)
        for out, start in zip(context.outputs, starts, strict=False)
        if out is not None and out.size
    ]


@kernel
def count_up(k: Builder, start: In, delta: In, out: Out, count: Int, *, dtype: DType) -> None:
    """out[index] = start + index * delta."""
    with k.loop(count) as index:
        out[index] = index.astype(dtype) * delta[0] + start[0]


@lowers(Range)
def lower_range(
    node: Range, context: LoweringContext, start: Entry, limit: Entry, delta: Entry
) -> Lowered:
    require_dtype(start, NUMBERS)
    return count_up(
        start=start, delta=delta, out=context.out, count=context.out.size, dtype=start.dtype
    )
