"""Tiles of one vector, for a last panel that is at least half padding."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int
from dataflow.native.codegen.target import host
from dataflow.native.jit.calls import CompiledKernel
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.matmul.panels import panel_width
from dataflow.native.kernels.matmul.tiling import ProductResult, TilePlace, emit_narrow_tiles
from dataflow.native.kernels.tiling.tile import LONGEST_SUM, RegisterTile, count_on, elements_at
from tensor_map.dtypes import DType
from tensor_map.sizes.recording import is_recorded

_NARROWEST = 16  # bytes of a vector
_USUAL_SIZE = 16  # of rows or depth, where that can vary
FEWEST_TERMS = 4096  # of all rows; fewer do not repay compiling one more kernel
_MOST_PANELS = 4  # of more, half of one is too small a share


def narrow_tiles_may_pay(rows: int, depth: int, columns: int, dtype: DType) -> bool:
    width = panel_width(dtype)
    if is_recorded(columns) or columns > _MOST_PANELS * width:
        return False
    rows, depth = (_USUAL_SIZE if is_recorded(size) else size for size in (rows, depth))
    return 0 < columns % width <= host().lanes(dtype) and rows > 1 and rows * depth >= FEWEST_TERMS


def narrow_tiles_for(rows: int, depth: int, columns: int, dtype: DType) -> CompiledKernel | None:
    """Their code, if it may pay. It takes the last panel of exactly so many `columns`."""
    if not narrow_tiles_may_pay(rows, depth, columns, dtype):
        return None
    last = columns % panel_width(dtype)
    lanes = max(1 << (last - 1).bit_length(), _NARROWEST // dtype.itemsize)
    return multiply_narrow_tiles.compiled(dtype=dtype, lanes=lanes)


@kernel
def multiply_narrow_tiles(
    k: Builder,
    left: In,
    left_stride: Int,
    depth: Int,
    panel: In,
    result: ProductResult,
    *,
    dtype: DType,
    lanes: int,
) -> None:
    """Like `multiply_tiles`, to the last bit, for a result whose columns fit in the `lanes`."""
    width = panel_width(dtype, k.target)

    def sum_tile(place: TilePlace) -> RegisterTile:
        begin, stop = place.terms
        tile = RegisterTile(k, place.height, [k.constant(0, dtype, lanes)])
        starts, term = place.row_starts(left, left_stride), k.variable(begin)
        with k.while_(lambda: term.value < stop):
            tile.add(elements_at(starts, term.value), [(panel + term.value * width).load(lanes)])
            count_on(term, 1)
        return tile

    emit_narrow_tiles(k, result, sum_tile, depth, LONGEST_SUM, lanes)
