"""Attention's two products for a block of rows, on keys and values that are packed in panels.

Their depth is often only a head's size, so what a general product does before and after each tile
would be much of their time. They run on padded scratch, and need none of it.
"""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.codegen.values import Value
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.matmul.panels import panel_width
from dataflow.native.kernels.tiling.tile import (
    TALLEST,
    RegisterTile,
    elements_at,
    load_vectors,
    tallest_tile,
)
from tensor_map.dtypes import DType

_SHORT_TILE = 4  # rows


@kernel
def multiply_padded(
    k: Builder,
    left: In,
    panels: In,
    out: Out,
    rows: Int,
    depth: Int,
    columns: Int,
    left_stride: Int,
    panel_stride: Int,
    out_stride: Int,
    *,
    dtype: DType,
) -> None:
    """out = left @ panels, for one column or more. It writes each row to the end of a vector."""
    lanes, width = k.target.lanes(dtype), panel_width(dtype, k.target)
    tall = tallest_tile(k.target, 2)

    def emit_tile(top: Value, column: Value, height: int, vectors: int) -> None:
        """A tile that would pass the last row repeats it."""
        numbers = [(top + row).at_most(rows - 1) for row in range(height)]
        tile = RegisterTile.of_zeros(k, height, vectors, dtype)
        # Each row's end gets a register, and one index counts up to zero: the fewest instructions.
        ends = [left.apart(row * left_stride + depth) for row in numbers]
        panel_end = panels + (column // width * panel_stride + depth * width)
        with k.loop(-depth, 0) as index:
            line = load_vectors(panel_end + index * width, vectors, lanes)
            tile.add(elements_at(ends, index), line)
        tile.store(out + (row * out_stride + column) for row in numbers)

    with k.loop(0, columns - lanes, width) as column:
        top = k.variable(0)
        with k.while_(lambda: top.value + _SHORT_TILE < rows):
            emit_tile(top.value, column, tall, 2)
            top.value += tall
        with k.when(top.value < rows):
            emit_tile(top.value, column, _SHORT_TILE, 2)
    ends_in_half_a_panel = (columns - 1) % width < lanes
    with k.when(ends_in_half_a_panel), k.loop(0, rows, TALLEST) as first:
        emit_tile(first, (columns - 1) & -width, TALLEST, 1)
