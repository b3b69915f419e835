"""SquaredDistances."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.vector_math import across, multiply_add
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.compiler import legacy_kernel
from nodes.fused.distances import SquaredDistances
from tensor_map.dtypes import DType
from tensor_map.entries import Entry

_BLOCK = 64  # points that stay in cache while every row meets them


@legacy_kernel
def squared_distances(k: Builder, dtype: DType) -> None:
    (x, points, out), (rows, count, features) = k.pointers(dtype, 3), k.integers(3)
    lanes, (first, stop) = k.target.lanes(dtype), k.share(count, _BLOCK)
    with (
        k.loop(first, stop, _BLOCK) as start,
        k.loop(rows) as row,
        k.loop(start, (start + _BLOCK).at_most(stop)) as point,
    ):
        total = k.variable(k.constant(0, dtype, lanes))
        for chunk in k.chunks(features, lanes):
            difference = chunk.load(x + row * features) - chunk.load(points + point * features)
            total.value = multiply_add(difference, difference, total.value)
        out[row * count + point] = across(total.value)


@lowers(SquaredDistances)
def lower_distances(
    node: SquaredDistances, context: LoweringContext, rows: Entry, points: Entry
) -> Lowered:
    work = context.out.size * (4 * points.shape[1] + 64)
    return squared_distances(rows.dtype)(
        rows, points, context.out, rows.shape[0], *points.shape, work=work
    )
