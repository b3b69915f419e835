"""SquaredDistances."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import InTensor, OutTensor
from dataflow.native.codegen.vector_math import across, multiply_add
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import shaped
from nodes.fused.distances import SquaredDistances
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry

_BLOCK = 64  # points that stay in cache while every row meets them


@kernel
def squared_distances(
    k: Builder, x: InTensor, points: InTensor, out: OutTensor, *, dtype: DType
) -> None:
    """out[row, point] = sum((x[row, :] - points[point, :]) ** 2)."""
    (rows, features), count = x.shape, points.shape[0]
    lanes, (first, stop) = k.target.lanes(dtype), k.share(count, _BLOCK)
    with (
        k.loop(first, stop, _BLOCK) as start,
        k.loop(rows) as row,
        k.loop(start, (start + _BLOCK).at_most(stop)) as point,
    ):
        total = k.variable(k.constant(0, dtype, lanes))
        for chunk in k.chunks(features, lanes):
            difference = x[row, chunk] - points[point, chunk]
            total.value = multiply_add(difference, difference, total.value)
        out[row, point] = across(total.value)


@lowers(SquaredDistances)
def lower_distances(
    node: SquaredDistances, context: LoweringContext, rows: Entry, points: Entry
) -> Lowered:
    features = points.shape[1]
    return squared_distances(
        x=rows,
        points=points,
        out=shaped(context.out, rows.shape[0], points.shape[0]),
        dtype=rows.dtype,
        work=context.out.size * (4 * features + 64),
    )
