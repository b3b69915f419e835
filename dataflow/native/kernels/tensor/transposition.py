"""Transpose. Where the last axis moves, it goes a square of vectors at a time."""

from __future__ import annotations

import math

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, Out, Record
from dataflow.native.codegen.values import Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import is_always_one
from dataflow.native.kernels.strides import Axis, repeated, strides_of
from dataflow.native.kernels.tensor.bits import Elements, as_bits, seen_as
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.tensor.movement import Transpose
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.recording import is_recorded

_LARGEST_SIDE, _SMALL_SIDE = 16, 4
_FEW = (2, 3, 4)  # rows or columns, such as colours or coordinates, that fill no square
_WORK_PER_ELEMENT = 4


class Strides(Record):
    matrix: Int
    row: Int


@kernel
def transpose(
    k: Builder,
    x: In,
    out: Out,
    count: Int,
    rows: Int,
    columns: Int,
    x_strides: Strides,
    out_strides: Strides,
    *,
    dtype: DType,
) -> None:
    """out[matrix, column, row] = x[matrix, row, column], for `count` matrices."""
    largest = min(k.target.lanes(dtype), _LARGEST_SIDE)
    by_rows = rows > columns  # the longer axis is the outer loop, and is what threads share
    long, short = by_rows.where(rows, columns), by_rows.where(columns, rows)
    strips = (long // _LARGEST_SIDE).at_least(1)  # the last is up to twice as wide
    sides = sorted({largest, min(largest, _SMALL_SIDE), 1})
    with k.loop(*k.share(count * strips)) as index:
        matrix, strip = index // strips, index % strips
        source, target = x + matrix * x_strides.matrix, out + matrix * out_strides.matrix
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
                read = source + (row * x_strides.row + column)
                written = target + (column * out_strides.row + row)
                lines = [(read + x_strides.row * i).load(side) for i in range(side)]
                for i, line in enumerate(transposed(lines)):
                    (written + out_strides.row * i).store(line)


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
def interleave(
    k: Builder, x: In, out: Out, count: Int, length: Int, *, dtype: DType, ways: int, joins: bool
) -> None:
    """If it `joins`, [count, ways, length] becomes [count, length, ways]; otherwise the reverse."""
    lanes = min(k.target.lanes(dtype), _LARGEST_SIDE)
    matrices, (first, stop) = k.share_matrix(count, length, count >= k.parts, column_unit=lanes)
    whole = stop - (stop - first & lanes - 1)
    with k.loop(*matrices) as matrix:
        source, target = x + matrix * ways * length, out + matrix * ways * length
        for step, span in ((lanes, (first, whole)), (1, (whole, stop))):
            with k.loop(*span, step) as start:
                apart = [length * way + start for way in range(ways)]
                together = [start * ways + way * step for way in range(ways)]
                reads, writes = (apart, together) if joins else (together, apart)
                vectors = [(source + place).load(step) for place in reads]
                for place, vector in zip(writes, _dealt(vectors, joins), strict=True):
                    (target + place).store(vector)


def _dealt(vectors: list[Value], joins: bool) -> list[Value]:
    """Up to four vectors, with their lanes interleaved, or else taken apart."""
    ways, lanes = len(vectors), vectors[0].lanes
    if lanes == 1:
        return vectors
    order = np.arange(ways * lanes).reshape((ways, lanes) if joins else (lanes, ways)).T
    low = vectors[0].shuffle(list(range(2 * lanes)), vectors[1])
    high = vectors[-2 if ways == 4 else -1].shuffle(list(range(2 * lanes)), vectors[-1])
    return [low.shuffle(picks, high) for picks in order.reshape(ways, lanes).tolist()]


def transposition_call(x: Elements, out: Elements, count: int, rows: int, columns: int) -> Call:
    """From [count, rows, columns] to [count, columns, rows], for elements of up to 8 bytes."""
    for ways, length, joins in ((rows, columns, True), (columns, rows, False)):
        if not is_recorded(ways) and ways in _FEW and (bits := as_bits(x.dtype)) is not None:
            return interleave(
                x=seen_as(x, bits),
                out=seen_as(out, bits),
                count=count,
                length=length,
                dtype=bits,
                ways=ways,
                joins=joins,
                work=count * rows * columns * _WORK_PER_ELEMENT,
            )
    matrices = Axis(count, (rows * columns, rows * columns))
    return _call(x, out, matrices, Axis(rows, (columns, 1)), Axis(columns, (1, rows)))


def _call(x: Elements, out: Elements, matrices: Axis, rows: Axis, columns: Axis) -> Call:
    """Each axis has its stride in `x`, then in `out`."""
    bits = as_bits(x.dtype)
    assert bits is not None
    return transpose(
        x=seen_as(x, bits),
        out=seen_as(out, bits),
        count=matrices.size,
        rows=rows.size,
        columns=columns.size,
        x_strides=Strides(matrix=matrices.strides[0], row=rows.strides[0]),
        out_strides=Strides(matrix=matrices.strides[1], row=columns.strides[1]),
        dtype=bits,
        work=matrices.size * rows.size * columns.size * _WORK_PER_ELEMENT,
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


@lowers(Transpose)
def lower_transpose(node: Transpose, context: LoweringContext, x: Entry) -> Lowered:
    order, out = node.order(x.rank), context.out
    runs = _runs_that_stay_together(x, order)
    innermost = max(range(len(runs)), key=lambda place: runs[place].start, default=-1)
    if innermost == len(runs) - 1 or as_bits(x.dtype) is None:
        strides = strides_of(x.shape)
        return strided_copy(x.dtype, out.shape, x, [strides[axis] for axis in order], out)
    sizes = [math.prod(x.shape[run.start : run.stop]) for run in runs]
    if len(runs) == 2 or (len(runs) == 3 and runs[0].start < runs[2].start < runs[1].start):
        return transposition_call(x, out, math.prod(sizes[:-2]), sizes[-1], sizes[-2])
    axes = [
        Axis(sizes[place], (math.prod(x.shape[run.stop :]), math.prod(sizes[place + 1 :])))
        for place, run in enumerate(runs)
    ]
    rows, columns = axes.pop(), axes.pop(innermost)
    matrices = axes.pop() if axes else Axis(1, (0, 0))
    return repeated(_call(x, out, matrices, rows, columns), axes, "x", "out")
