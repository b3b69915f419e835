"""SquaredDistances."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import (
    In,
    Int,
    Out,
)
from dataflow.native.codegen.vector_math import across, multiply_add
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.kernel import kernel
from nodes.fused.distances import SquaredDistances
from tensor_map.dtypes import DType
from tensor_map.entries import Entry

_BLOCK = 64  # points that stay in cache while every row meets them


@kernel
def squared_distances(
    k: Builder, x: In, points: In, out: Out, rows: Int, count: Int, features: Int, *, dtype: DType
) -> None:
    """out[row, point] = sum((x[row, :] - points[point, :]) ** 2), for `count` points."""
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
    count, features = points.shape
    return squared_distances(
        x=rows,
        points=points,
        out=context.out,
        rows=rows.shape[0],
        count=count,
        features=features,
        dtype=rows.dtype,
        work=context.out.size * (4 * features + 64),
    )
