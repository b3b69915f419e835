"""Strided copies: Transpose, Slice, Expand, Concat, Split and fills."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.context import FLOATS, NUMBERS, Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Argument, Call, Inside
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.native.kernels.strides import Axis, legacy_repeated, merge_axes, strides_of
from dataflow.native.kernels.tensor.transposition import transpose_matrices
from nodes.tensor.generators import ConstantOfShape, Range
from nodes.tensor.movement import Concat, Expand, Slice, Split, Transpose
from nodes.tensor.views import Copy
from tensor_map.dtypes import DType
from tensor_map.entries import Entry

_WORK_PER_ELEMENT = 4


@legacy_kernel
def copy_rows(k: Builder, itemsize: int) -> None:
    dtype = np.dtype(f"i{itemsize}")
    source, target = k.pointers(dtype, 2)
    rows, source_row, target_row, columns, source_step, target_step = k.integers(6)
    lanes = k.target.lanes(dtype)
    is_run = (target_step == 1) & ((source_step == 1) | (source_step == 0)) & (columns >= lanes)
    with k.loop(*k.share(rows)) as row:
        read, written = source + row * source_row, target + row * target_row
        for whole_vectors in k.either(is_run):
            if not whole_vectors:
                with k.loop(columns) as column:
                    written[column * target_step] = read[column * source_step]
                continue
            for fills in k.either(source_step == 0):
                with k.loop(0, columns, lanes) as column:
                    start = column.at_most(columns - lanes)  # the last vector overlaps
                    vector = read[0].splat(lanes) if fills else (read + start).load(lanes)
                    (written + start).store(vector)


def strided_copy(
    dtype: DType,
    shape: Sequence[int],
    source: Argument,
    source_strides: Sequence[int],
    target: Argument,
    target_strides: Sequence[int] | None = None,
) -> Call:
    """Strides count elements; the target is contiguous by default."""
    size, strides = dtype.itemsize, [source_strides, target_strides or strides_of(shape)]
    if size == 16:  # as pairs of words
        size, shape, strides = 8, (*shape, 2), [[*(2 * n for n in one), 1] for one in strides]
    axes = merge_axes(shape, *strides)
    *outer, rows, columns = [Axis(1, (0, 0))] * (2 - len(axes)) + axes
    work = rows.size * columns.size * _WORK_PER_ELEMENT if rows.size > 1 or outer else 0
    call = copy_rows(size)(
        source, target, rows.size, *rows.strides, columns.size, *columns.strides, work=work
    )
    return legacy_repeated(call, outer, (size, size))


@lowers(Copy, Expand)
def lower_broadcast(node: Copy | Expand, context: LoweringContext, x: Entry, *_: Entry) -> Lowered:
    out = context.out
    return strided_copy(x.dtype, out.shape, x, strides_of(x.shape, out.rank), out)


@lowers(ConstantOfShape)
def lower_fill(node: ConstantOfShape, context: LoweringContext, shape: Entry) -> Lowered:
    return strided_copy(context.out.dtype, (context.out.size,), node.value, (0,), context.out)


@lowers(Transpose)
def lower_transpose(node: Transpose, context: LoweringContext, x: Entry) -> Lowered:
    strides = strides_of(x.shape)
    moved = [strides[axis] for axis in node.order(x.rank)]
    axes = merge_axes(context.out.shape, moved)
    keeps_its_form = not any(x.varies[node.order(x.rank)[:1] == (0,) :])  # at every input size
    if x.dtype in FLOATS and keeps_its_form and len(axes) in (2, 3) and axes[-2].strides == [1]:
        columns, rows = axes[-2:]
        if rows.strides == [columns.size]:
            sizes = (x.size // (rows.size * columns.size), rows.size, columns.size)
            return transpose_matrices(x.dtype)(
                x, context.out, *sizes, work=x.size * _WORK_PER_ELEMENT
            )
    return strided_copy(x.dtype, context.out.shape, x, moved, context.out)


@lowers(Slice)
def lower_slice(node: Slice, context: LoweringContext, x: Entry, *bounds: Entry | None) -> Lowered:
    ranges = (
        node.ranges(x.shape, *[None if entry is None else entry.tensor for entry in bounds]) or []
    )
    pairs = list(zip(ranges, strides_of(x.shape), strict=True))
    first = Inside(x, sum(start * stride for (start, _, _), stride in pairs))
    strides = [step * stride for (_, _, step), stride in pairs]
    return strided_copy(x.dtype, context.out.shape, first, strides, context.out)


@lowers(Concat, takes_empty=True)
def lower_concat(node: Concat, context: LoweringContext, *parts: Entry) -> Lowered:
    strides = strides_of(context.out.shape)
    starts = itertools.accumulate((part.shape[node.axis] for part in parts), initial=0)
    places = (Inside(context.out, start * strides[node.axis]) for start in starts)
    return [
        strided_copy(part.dtype, part.shape, part, strides_of(part.shape), place, strides)
        for part, place in zip(parts, places, strict=False)
        if part.size
    ]


@lowers(Split)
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


@legacy_kernel
def count_up(k: Builder, dtype: DType) -> None:
    start, delta, out = k.pointers(dtype, 3)
    with k.loop(k.integer()) as index:
        out[index] = index.astype(dtype) * delta[0] + start[0]


@lowers(Range)
def lower_range(
    node: Range, context: LoweringContext, start: Entry, limit: Entry, delta: Entry
) -> Lowered:
    if start.dtype not in NUMBERS:
        return None
    return count_up(start.dtype)(start, delta, context.out, context.out.size)
