"""The float product of many rows, in tiles that are two panels wide.

Six rows by four vectors need 32 registers. They take ten loads for 24 multiply-adds, where a tile
of one panel takes ten for 16, and waits for them on Intel's cores.
"""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int
from dataflow.native.codegen.target import host
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.jit.calls import CompiledKernel
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.matmul.multiply import LONGEST_SUM, Panels, Upcoming, multiply_tiles
from dataflow.native.kernels.matmul.panels import load_row, panel_width
from dataflow.native.kernels.matmul.tiling import Result, Tile, changed, emit_tiles, zero_sums
from dataflow.native.kernels.variants import words_for
from tensor_map.dimensions import ceiling_divide
from tensor_map.dtypes import UINT8, DType
from tensor_map.recording import is_recorded

PANELS_IN_A_WIDE_TILE = 2
_HEIGHTS = (2, 4, 6)
_FEWEST_ROWS = 9  # fewer are one tile of a single panel, and wait for memory
_FEWEST_WEIGHTS = 1 << 14  # a smaller product does not repay compiling one more kernel


def wide_tiles_for(rows: int, depth: int, columns: int, dtype: DType) -> CompiledKernel | None:
    """The code for `emit_float_product`, if it may pay. Either answer is right for any sizes."""
    needs = (
        (rows, _FEWEST_ROWS),
        (depth * columns, _FEWEST_WEIGHTS),
        (columns, PANELS_IN_A_WIDE_TILE * panel_width(dtype)),
    )
    if host().has_many_registers and all(
        is_recorded(size) or size >= least for size, least in needs
    ):
        return multiply_wide_tiles.compiled(dtype=dtype)
    return None


def emit_float_product(
    k: Builder,
    wide_tiles: Value,
    left: Pointer,
    left_stride: Value,
    depth: Value,
    right: Panels,
    result: Result,
    upcoming: Upcoming,
) -> None:
    """`multiply_tiles` on packed floats, with whole pairs of panels left to `wide_tiles`."""
    width = panel_width(left.dtype, k.target)
    is_wide = (wide_tiles != 0) & (result.rows >= _FEWEST_ROWS)
    paired = is_wide.where(result.columns & -(PANELS_IN_A_WIDE_TILE * width), 0)
    factors = {"left": left, "left_stride": left_stride, "depth": depth}
    with k.when(paired > 0):
        words = words_for(
            k,
            multiply_wide_tiles,
            **factors,
            panels=right.elements,
            panel_stride=right.panel_stride,
            result=result.of_columns(0, paired),
            upcoming=upcoming,
            dtype=left.dtype,
        )
        k.call_address(wide_tiles, words, 0, 1)
    with k.when(paired < result.columns):
        k.call(
            multiply_tiles,
            **factors,
            right=changed(right, elements=right.elements + paired // width * right.panel_stride),
            result=result.of_columns(paired, result.columns - paired),
            upcoming=changed(upcoming, address=upcoming.panel(paired // width)),
            dtype=left.dtype,
        )


@kernel
def multiply_wide_tiles(
    k: Builder,
    left: In,
    left_stride: Int,
    depth: Int,
    panels: In,
    panel_stride: Int,
    result: Result,
    upcoming: Upcoming,
    *,
    dtype: DType,
) -> None:
    """The `result` of `left @ panels`, on one thread. Its columns are whole pairs of panels."""
    lanes, width = k.target.lanes(dtype), panel_width(dtype, k.target)
    pair = range(PANELS_IN_A_WIDE_TILE)
    # While one pair is in use, its tiles each fetch a share of the next.
    tiles = ceiling_divide(result.rows.at_least(1), _HEIGHTS[-1])
    ahead, share = k.variable(0), upcoming.bytes_per_row // tiles

    def sum_tile(tile: Tile) -> list[list[Value]]:
        rows, panel, (begin, stop) = tile
        is_first_tile = (rows[0] == 0) & (begin == 0)
        ahead.value = is_first_tile.where(upcoming.panel(panel + len(pair)), ahead.value)
        sums = zero_sums(k, k.constant(0, dtype, lanes), len(rows), len(pair))
        # Each row's end gets a register, and one index counts up to zero: the fewest instructions.
        row_ends = [left.apart(row * left_stride + stop) for row in rows]
        panel_ends = [panels + ((panel + one) * panel_stride + stop * width) for one in pair]
        with k.loop(begin - stop, 0) as index:
            weights = [one for end in panel_ends for one in load_row(k, end + index * width)]
            for end, totals in zip(row_ends, sums, strict=True):
                factor = end[index].splat(lanes)
                for total, weight in zip(totals, weights, strict=True):
                    total.value = multiply_add(factor, weight, total.value)
            for one in pair:
                Pointer.at(ahead.value + one * upcoming.stride, UINT8).prefetch(2)
            ahead.value += share
        return [[total.value for total in totals] for totals in sums]

    emit_tiles(k, result, _HEIGHTS, sum_tile, depth, k.constant(LONGEST_SUM), len(pair))
