"""SquaredDistances, which are a product with another arithmetic."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import AnyIn, InTensor, OutTensor
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.matmul.panels import load_row, panel_width
from dataflow.native.kernels.matmul.strategies import Factors, packed_right
from dataflow.native.kernels.matmul.tiling import ProductResult, TilePlace, emit_tiles
from dataflow.native.kernels.shapes import shaped
from dataflow.native.kernels.tiling.tile import LONGEST_SUM, RegisterTile, elements_at
from nodes.fused.distances import SquaredDistances
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry

_HEIGHTS = (1, 2, 4)  # differences take the other registers


@kernel
def squared_distances(
    k: Builder, x: InTensor, points: AnyIn, out: OutTensor, *, dtype: DType
) -> None:
    """out[row, point] = sum((x[row, :] - points[:, point]) ** 2), with the points in panels."""
    (rows, count), features, width = out.shape, x.shape[1], panel_width(dtype, k.target)
    first, stop = k.share(count, width)

    def sum_tile(place: TilePlace) -> RegisterTile:
        tile = RegisterTile(k, place.height, [k.constant(0, dtype, width)], _add_square)
        starts = place.row_starts(x.pointer(0), features)
        panel = points + (first + place.panel * width) * features
        with k.loop(*place.terms) as feature:
            tile.add(elements_at(starts, feature), [load_row(k, panel + feature * width)])
        return tile

    result = ProductResult.plain(k, out.pointer(0, first), count, rows, stop - first)
    emit_tiles(k, result, _HEIGHTS, sum_tile, features, LONGEST_SUM)


def _add_square(given: Value, held: Value, total: Value) -> Value:
    difference = given - held
    return multiply_add(difference, difference, total)


@lowers(SquaredDistances)
def lower_distances(
    node: SquaredDistances, context: LoweringContext, rows: Entry, points: Entry
) -> Lowered:
    packing, weights = packed_right(context, Factors(rows, points, transposed=True))
    measuring = squared_distances(
        x=rows,
        points=weights.panels,
        out=shaped(context.out, rows.shape[0], points.shape[0]),
        dtype=rows.dtype,
        work=context.out.size * (2 * weights.depth + 4),
    )
    return [*packing, measuring]
