"""Transpose. Where the last axis moves, it goes a square of vectors at a time."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.loops import each, each_index
from dataflow.native.codegen.parameters import InTensor, OutTensor, Strides
from dataflow.native.codegen.values import Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Call, Shaped, Strided, strides_of
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import few_along, is_always_one
from dataflow.native.kernels.strides import Axis, repeated
from dataflow.native.kernels.tensor.bits import Elements, as_bits, required_bits, seen_as
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.tensor.movement import Transpose
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.recording import is_recorded

_LARGEST_SIDE, _SMALL_SIDE = 16, 4
_FEW = (2, 3, 4)  # rows or columns, such as colours or coordinates, that fill no square
_WORK_PER_ELEMENT = 4


@kernel
def transpose(
    k: Builder,
    x: Annotated[InTensor, Strides(3, is_adjacent=True)],
    out: Annotated[OutTensor, Strides(3, is_adjacent=True)],
    *,
    dtype: DType,
) -> None:
    """out[matrix, column, row] = x[matrix, row, column]"""
    count, rows, columns = x.shape
    largest = min(k.target.lanes(dtype), _LARGEST_SIDE)
    by_rows = rows > columns  # the longer axis is the outer loop, and is what threads share
    long, short = by_rows.where(rows, columns), by_rows.where(columns, rows)
    strips = (long // _LARGEST_SIDE).at_least(1)  # the last is up to twice as wide
    sides = sorted({largest, min(largest, _SMALL_SIDE), 1})
    for matrix, strip in each_index(k, count, strips):
        first = strip * _LARGEST_SIDE
        stop = (strip == strips - 1).where(long, first + _LARGEST_SIDE)
        for side, too_long in zip(sides, [*sides[1:], 1 << 62], strict=True):
            with (
                k.when((short >= side) & (short < too_long)),
                k.loop(0, short, side) as inner,
                k.loop(first, stop, side) as outer,
            ):
                if side > 1:  # the last square overlaps its neighbour
                    outer, inner = outer.at_most(stop - side), inner.at_most(short - side)
                row, column = by_rows.where(outer, inner), by_rows.where(inner, outer)
                down, across = Chunk(row, side, None), Chunk(column, side, None)
                lines = [x[matrix, row + i, across] for i in range(side)]
                for i, line in enumerate(transposed(lines)):
                    out[matrix, column + i, down] = line


def transposed(lines: list[Value]) -> list[Value]:
    """A square of vectors. Swaps the off-diagonal halves, then quarters, and so on."""
    side, bit = len(lines), len(lines) // 2
    while bit:
        low = [side + lane - bit if lane & bit else lane for lane in range(side)]
        high = [side + lane if lane & bit else lane + bit for lane in range(side)]
        lines = [
            lines[i - bit].shuffle(high, line) if i & bit else line.shuffle(low, lines[i + bit])
            for i, line in enumerate(lines)
        ]
        bit //= 2
    return lines


@kernel
def interleave(k: Builder, x: InTensor, out: OutTensor, *, dtype: DType, ways: int) -> None:
    """`transpose`, for matrices of a few rows, which are the `ways`."""
    for matrix, columns in each(k, x, without=1, side_by_side=_side_by_side(dtype)):
        rows = [x[matrix, way, columns] for way in range(ways)]
        both = list(range(2 * columns.lanes))
        low, high = rows[0].shuffle(both, rows[1]), rows[min(2, ways - 1)].shuffle(both, rows[-1])
        order = np.arange(ways * columns.lanes).reshape(ways, -1).T
        out[matrix, columns, :] = low.shuffle(order.ravel().tolist(), high)


@kernel
def deinterleave(k: Builder, x: InTensor, out: OutTensor, *, dtype: DType, ways: int) -> None:
    """`transpose`, for matrices of a few columns, which are the `ways`."""
    for matrix, rows in each(k, out, without=1, side_by_side=_side_by_side(dtype)):
        mixed = x[matrix, rows, :]
        for way in range(ways):
            out[matrix, way, rows] = mixed.shuffle(list(range(way, mixed.lanes, ways)))


def _side_by_side(dtype: DType) -> int:
    """Narrow elements are only moved here, so a vector holds more than `Tensor.lanes`."""
    return 2 if dtype.itemsize < 4 else 1


def transposition_call(x: Elements, out: Elements, count: int, rows: int, columns: int) -> Call:
    """From [count, rows, columns] to [count, columns, rows], for elements of up to 8 bytes."""
    bits, few_rows, few_columns = required_bits(x.dtype), _if_few(rows), _if_few(columns)
    if not (few_rows or few_columns):
        matrices = Axis(count, (rows * columns, rows * columns))
        return _call(x, out, matrices, Axis(rows, (columns, 1)), Axis(columns, (1, rows)))
    few_columns = None if few_rows else few_columns
    return (interleave if few_rows else deinterleave)(
        x=Shaped(seen_as(x, bits), (count, rows, columns), (None, few_rows, few_columns)),
        out=Shaped(seen_as(out, bits), (count, columns, rows), (None, few_columns, few_rows)),
        dtype=bits,
        ways=few_rows or few_columns,
        work=count * rows * columns * _WORK_PER_ELEMENT,
    )


def _if_few(size: int) -> int | None:
    return size if not is_recorded(size) and size in _FEW else None


def _call(x: Elements, out: Elements, matrices: Axis, rows: Axis, columns: Axis) -> Call:
    """Each axis has its stride in `x`, then in `out`."""
    bits, axes = required_bits(x.dtype), (matrices, rows, columns)
    sizes = [axis.size for axis in axes]
    reads, writes = zip(*(axis.strides for axis in axes), strict=True)
    return transpose(
        x=Strided(seen_as(x, bits), sizes, reads),
        out=Strided(seen_as(out, bits), sizes, writes).transposed((0, 2, 1)),
        dtype=bits,
        work=math.prod(sizes) * _WORK_PER_ELEMENT,
    )


def _runs_that_stay_together(x: Entry, order: tuple[int, ...]) -> list[range]:
    """The axes of `x` in their new order, joined where no size can come between them."""
    runs: list[range] = []
    for axis in order:
        if is_always_one(x, range(axis, axis + 1)):
            continue
        joins = runs and runs[-1].stop <= axis and is_always_one(x, range(runs[-1].stop, axis))
        runs.append(range(runs.pop().start if joins else axis, axis + 1))
    return runs


def _as_one_element(x: Entry, run: range) -> DType | None:
    """The integer that holds all of the last axes, such as a complex number's, if one does."""
    count = few_along(x, range(run.start, x.rank))
    nbytes = 0 if count is None else count * x.dtype.itemsize
    return np.dtype(f"i{nbytes}") if nbytes in (2, 4, 8) else None


@lowers(Transpose)
def lower_transpose(node: Transpose, context: LoweringContext, x: Entry) -> Lowered:
    order, shape, bits = node.order(x.rank), x.shape, as_bits(x.dtype)
    runs = _runs_that_stay_together(x, order)
    if not runs or all(run.start <= runs[-1].start for run in runs):  # the last axes stay last
        bits = _as_one_element(x, runs[-1]) if len(runs) > 1 else None
        shape = shape if bits is None else shape[: runs.pop().start]
    if bits is None:
        strides = [strides_of(x.shape)[axis] for axis in order]
        return strided_copy(x.dtype, context.out.shape, x, strides, context.out)
    source, out = seen_as(x, bits), seen_as(context.out, bits)
    sizes = [math.prod(shape[run.start : run.stop]) for run in runs]
    if len(runs) == 2 or (len(runs) == 3 and runs[0].start < runs[2].start < runs[1].start):
        return transposition_call(source, out, math.prod(sizes[:-2]), sizes[-1], sizes[-2])
    axes = [
        Axis(sizes[place], (math.prod(shape[run.stop :]), math.prod(sizes[place + 1 :])))
        for place, run in enumerate(runs)
    ]
    innermost = max(range(len(runs)), key=lambda place: runs[place].start)
    rows, columns = axes.pop(), axes.pop(innermost)
    matrices = axes.pop() if axes else Axis(1, (0, 0))
    return repeated(_call(source, out, matrices, rows, columns), axes, "x", "out")
