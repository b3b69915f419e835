"""Strided copies: Slice, Expand, Tile, Concat, Split and fills."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import NUMBERS
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.codegen.values import Pointer
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.calls import Call, Inside
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.objects import moving_text
from dataflow.native.kernels.strides import (
    Axis,
    broadcast_strides,
    merge_axes,
    repeated,
    strides_of,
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
def copy_matrix(
    k: Builder,
    source: In,
    target: Out,
    rows: Int,
    source_row: Int,
    target_row: Int,
    columns: Int,
    source_step: Int,
    target_step: Int,
    *,
    dtype: DType,
) -> None:
    """target[row * target_row + column * target_step] = source[likewise].

    They do not overlap, unless they are the very same elements, as after `whole_copy`.
    """
    k.return_if(source.address == target.address, 0)
    lanes = k.target.lanes(dtype)
    some_rows, (first, stop) = k.share_matrix(rows, columns, rows >= k.parts, column_unit=64)
    count = stop - first
    is_run = (target_step == 1) & ((source_step == 1) | (source_step == 0)) & (count >= lanes)
    is_long = (source_step == 1) & (count >= _LEAST_BYTES_FOR_MEMCPY // dtype.itemsize)

    def each_row() -> Iterator[tuple[Pointer, Pointer]]:
        with k.loop(*some_rows) as row:
            yield (
                source + (row * source_row + first * source_step),
                target + (row * target_row + first * target_step),
            )

    with k.when(~is_run):
        for read, written in each_row():
            with k.loop(count) as column:
                written[column * target_step] = read[column * source_step]
    with k.when(is_run & is_long):
        for read, written in each_row():
            k.copy(written, read, count)
    with k.when(is_run & ~is_long):
        for fills in k.either(source_step == 0):
            for read, written in each_row():
                repeated_element = read[0].splat(lanes)
                with k.loop(0, count, lanes) as column:
                    start = column.at_most(count - lanes)  # the last vector overlaps
                    vector = repeated_element if fills else (read + start).load(lanes)
                    (written + start).store(vector)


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
    axes = merge_axes(shape, *strides)
    *outer, rows, columns = [Axis(1, (0, 0))] * (2 - len(axes)) + axes
    call = copy_matrix(
        source=seen_as(source, bits),
        target=seen_as(target, bits),
        rows=rows.size,
        source_row=rows.strides[0],
        target_row=rows.strides[1],
        columns=columns.size,
        source_step=columns.strides[0],
        target_step=columns.strides[1],
        dtype=bits,
        work=rows.size * columns.size * _WORK_PER_ELEMENT,
    )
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
