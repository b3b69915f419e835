"""Picks how a product is done, from those of its sizes that the model fixes.

| The right matrix | Is multiplied |
|---|---|
| has few columns | along the depth, where it lies or as its transpose |
| is computed, and the left has few rows | where it lies |
| is anything else | in panels, which are packed once if it is constant |

A size that can vary is taken to be large, so that no new size needs another plan.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dataflow.native.codegen.expressions import as_formula
from dataflow.native.context import Epilogue, LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.kernels.matmul.blocking import STREAMING_ROWS, Weights, product_call
from dataflow.native.kernels.matmul.narrow_tiles import FEWEST_TERMS, narrow_tiles_may_pay
from dataflow.native.kernels.matmul.panels import pack_narrowest, pack_panels, padded, panel_width
from dataflow.native.kernels.matmul.skinny import (
    MOST_ROWS_IN_PLACE,
    DotOperands,
    is_sooner_along_depth,
    multiply_along_depth,
    multiply_in_place,
)
from dataflow.native.kernels.strides import Axis, broadcast_strides, merge_axes, repeated
from dataflow.native.kernels.tensor.transposition import transposition_call
from dataflow.native.kernels.tiling.epilogues import calls_apart, plan_epilogue
from tensor_map.dtypes import Array
from tensor_map.memory.entries import Entry
from tensor_map.sizes.recording import allows_shortcut
from tensor_map.sizes.specs import freeze

_USUAL_DEPTH = 256  # where it can vary
_ROWS_THAT_REPAY_TRANSPOSING = 16
_ROWS_THAT_REPAY_PACKING = 64  # a panel that is half padding
_ADD = as_formula(lambda sums, bias: sums + bias)


class Factors(NamedTuple):
    """`a @ b`, with the last two axes of `b` swapped if it is `transposed`."""

    a: Entry
    b: Entry
    transposed: bool

    @property
    def depth(self) -> int:
        return self.a.shape[-1]

    @property
    def columns(self) -> int:
        return 1 if self.b.rank == 1 else self.b.shape[self._column_axis]

    @property
    def rows(self) -> int:
        """Of one matrix. All of `a` is one matrix if `b` is."""
        return math.prod(self.a.shape[self._row_axes])

    @property
    def fixed_rows(self) -> int | None:
        return None if any(self.a.varies[self._row_axes]) else int(self.rows)

    @property
    def fixed_columns(self) -> int | None:
        varies = self.b.rank > 1 and self.b.varies[self._column_axis]
        return None if varies else int(self.columns)

    @property
    def usual_depth(self) -> int:
        """Either factor may be the one that fixes it."""
        axis = -1 if self.b.rank == 1 or self.transposed else -2
        if not self.b.varies[axis]:
            return int(self.b.shape[axis])
        return _USUAL_DEPTH if self.a.varies[-1] else int(self.depth)

    @property
    def _column_axis(self) -> int:
        return -2 if self.transposed else -1

    @property
    def _row_axes(self) -> slice:
        return slice(-2 if self.b.rank > 2 else 0, -1)

    def batch(self, out: Entry, right_size: int) -> list[Axis]:
        """The axes along which matrices repeat, with their strides in `a`, in `b` and in `out`."""
        if self.b.rank <= 2:
            return []
        shape = out.shape[: max(self.a.rank, self.b.rank) - 2]
        matrices = (self.a.shape[:-2], self.b.shape[:-2], shape)
        sizes = (self.rows * self.depth, right_size, self.rows * self.columns)
        strides = [
            [stride * size for stride in broadcast_strides(one, shape)]
            for one, size in zip(matrices, sizes, strict=True)
        ]
        return merge_axes(shape, *strides)


def product_calls(
    context: LoweringContext,
    a: Entry,
    b: Entry,
    transposed: bool,
    bias: Entry | None,
    epilogue: Epilogue,
) -> list[Call]:
    """`a @ b`, with `b`'s last two axes swapped if `transposed`. `bias` is one row."""
    factors, out = Factors(a, b, transposed), context.out
    if calls := _skinny_calls(context, factors):
        biasing = calls_apart(Epilogue(_ADD, [bias]), out) if bias else ()
        return [*calls, *biasing, *calls_apart(epilogue, out)]
    packing, weights = packed_right(context, factors)
    if b.rank == 2:
        return packing + calls_for_rows(context, a, weights, bias, epilogue)
    batch = factors.batch(out, factors.depth * padded(factors.columns, a.dtype))
    rows, strides = _longest_rows(factors, batch)
    call = product_call(context, a, rows, weights, bias, out, strides=strides)
    return [*packing, repeated(call, batch, "left", "panels", "out"), *calls_apart(epilogue, out)]


def integer_product_call(a: Entry, b: Entry, out: Entry) -> Call:
    """A row at a time. No model multiplies enough wide integers to repay packing them."""
    factors = Factors(a, b, False)
    return _in_place_call(factors, 1, out, Axis(factors.rows, (factors.depth, 0, factors.columns)))


def calls_for_rows(
    context: LoweringContext,
    left: Entry,
    weights: Weights,
    bias: Entry | None,
    epilogue: Epilogue,
    is_rounded: bool = False,
) -> list[Call]:
    """The product of every row of `left` with one matrix, and its epilogue."""
    rows, out = math.prod(left.shape[:-1]), context.out
    planned = plan_epilogue(epilogue, out, has_images=False)
    call = product_call(context, left, rows, weights, bias, out, planned, is_rounded)
    return [call, *planned.calls]


def _longest_rows(factors: Factors, batch: list[Axis]) -> tuple[int, tuple[int, int]]:
    """Their count, and their strides in `a` and `out`. `batch` is left with the other axes.

    Left matrices that meet the same right one are rows of one product, or take turns with those.
    """
    rows, strides = factors.rows, (factors.depth, factors.columns)
    shared = [at for at, axis in enumerate(batch) if allows_shortcut(axis.strides[1], 0)]
    if not shared:
        return rows, strides
    size, (left, _, out) = batch[shared[-1]]
    if allows_shortcut((left, out), [rows * stride for stride in strides]):
        del batch[shared[-1]]
        return size * rows, strides
    if (factors.fixed_rows or math.inf) > MOST_ROWS_IN_PLACE:
        return rows, strides
    batch[shared[-1]] = Axis(rows, (strides[0], 0, strides[1]))
    return size, (left, out)


def _skinny_calls(context: LoweringContext, factors: Factors) -> list[Call]:
    """None of them where panels serve better."""
    (a, b, transposed), out = factors, context.out
    if b.dtype != a.dtype:  # only panels widen weights
        return []
    rows, columns, depth = factors.fixed_rows, factors.fixed_columns, factors.usual_depth
    if b.value is None:
        if columns == 1 or (transposed and rows and rows <= _ROWS_THAT_REPAY_TRANSPOSING):
            return [_along_depth_call(factors, b, out)]
        if not transposed and rows and rows <= MOST_ROWS_IN_PLACE:
            return [_in_place_call(factors, rows, out)]
    elif (rows or 1) * depth * math.prod(b.value.shape[:-2]) < FEWEST_TERMS:
        return []
    if not columns:
        return []
    has_narrow_tiles = (
        rows is not None
        and rows > _ROWS_THAT_REPAY_PACKING
        and columns < panel_width(a.dtype)
        and narrow_tiles_may_pay(rows, depth, columns, a.dtype)
    )
    if not is_sooner_along_depth(depth, columns, a.dtype, has_narrow_tiles):
        return []
    calls, lines = _with_terms_side_by_side(context, factors)
    return [*calls, _along_depth_call(factors, lines, out)]


def _along_depth_call(factors: Factors, lines: Entry | Array, out: Entry) -> Call:
    """`lines` has the transpose of each right matrix. The model fixes its columns, or the rows."""
    a, depth, columns = factors.a, factors.depth, factors.columns
    rows, fixed_columns = factors.fixed_rows, factors.fixed_columns
    batch = factors.batch(out, depth * columns)
    if batch and not any(a.varies[:-1]) and math.prod(a.shape[:-1]) == 1:
        # One row meets every matrix, whose columns are then those of one product.
        columns, fixed_columns, batch = out.size, None, []
    of_a = DotOperands(elements=a, count=factors.rows, out_step=columns)
    of_b = DotOperands(elements=lines, count=columns, out_step=1)
    fewest = min(count for count in (rows, fixed_columns) if count)
    many, few = (of_a, of_b) if fewest == fixed_columns else (of_b, of_a)
    call = multiply_along_depth(
        many=many,
        few=few,
        out=out,
        depth=depth,
        dtype=a.dtype,
        breadth=min(fewest, 2),
        work=depth * (factors.rows * columns + STREAMING_ROWS * (factors.rows + columns)),
    )
    moving = (
        ("many.elements", "few.elements") if many is of_a else ("few.elements", "many.elements")
    )
    return repeated(call, batch, *moving, "out")


def _in_place_call(factors: Factors, rows: int, out: Entry, *inner: Axis) -> Call:
    """For so many `rows` at once, along the batch and then the `inner` axes."""
    depth, columns = factors.depth, factors.columns
    call = multiply_in_place(
        left=factors.a,
        right=factors.b,
        out=out,
        depth=depth,
        columns=columns,
        dtype=out.dtype,
        rows=rows,
        work=STREAMING_ROWS * depth * columns,
    )
    return repeated(call, [*factors.batch(out, depth * columns), *inner], "left", "right", "out")


def _with_terms_side_by_side(
    context: LoweringContext, factors: Factors
) -> tuple[list[Call], Entry | Array]:
    """The transpose of each right matrix, and the calls that write it."""
    b, value = factors.b, factors.b.value
    if factors.transposed or factors.columns == 1:
        return [], b
    if value is not None:
        return [], context.weights.derived(
            value, "columns", lambda: freeze(np.ascontiguousarray(value.swapaxes(-1, -2)))
        )
    lines, count = context.scratch(b.shape, b.dtype), math.prod(b.shape[:-2])
    return [transposition_call(b, lines, count, factors.depth, int(factors.columns))], lines


def packed_right(context: LoweringContext, factors: Factors) -> tuple[list[Call], Weights]:
    """A constant is packed now, and anything else by the calls."""
    (_, b, transposed), depth, columns = factors, factors.depth, factors.columns
    if (value := b.value) is not None:
        matrices = value[:, None] if b.rank == 1 else value
        matrices = matrices.swapaxes(-1, -2) if transposed else matrices
        form = ("panels", transposed)
        packed = context.weights.derived(
            value, form, lambda: pack_narrowest(context.weights, matrices)
        )
        return [], Weights(packed, depth, columns)
    count, each = math.prod(b.shape[:-2]), depth * padded(columns, b.dtype)
    panels = context.scratch((count, each), b.dtype)
    call = pack_panels(
        source=b,
        panels=panels,
        depth=depth,
        columns=columns,
        row_stride=1 if transposed else columns,
        column_stride=depth if transposed else 1,
        dtype=b.dtype,
        work=4 * each,
    )
    axes = [Axis(count, (depth * columns, each))] if b.rank > 2 else []
    return [repeated(call, axes, "source", "panels")], Weights(panels, depth, columns)
