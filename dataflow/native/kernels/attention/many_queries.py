"""Attention's two products for a block of rows, on keys and values that are packed in panels.

Their depth is often only a head's size, so what a general product does before and after each tile
would be much of their time. They run on padded scratch, and need none of it.
"""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.matmul.panels import panel_width
from tensor_map.dtypes import DType

_SHORT_TILE, _TILE_FOR_16_REGISTERS, _TALL_TILE = 4, 6, 8  # rows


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
    tall = _TALL_TILE if k.target.has_many_registers else _TILE_FOR_16_REGISTERS

    def tile(top: Value, column: Value, height: int, vectors: int) -> None:
        """A tile that would pass the last row repeats it."""
        numbers = [(top + row).at_most(rows - 1) for row in range(height)]
        zero = k.constant(0, dtype, lanes)
        sums = [[k.variable(zero) for _ in range(vectors)] for _ in numbers]
        # Each row's end gets a register, and one index counts up to zero: the fewest instructions.
        ends = [left.apart(row * left_stride + depth) for row in numbers]
        panel_end = panels + (column // width * panel_stride + depth * width)
        with k.loop(-depth, 0) as index:
            line = [(panel_end + (index * width + i * lanes)).load(lanes) for i in range(vectors)]
            for end, totals in zip(ends, sums, strict=True):
                factor = end[index].splat(lanes)
                for total, vector in zip(totals, line, strict=True):
                    total.value = multiply_add(factor, vector, total.value)
        for row, totals in zip(numbers, sums, strict=True):
            for i, total in enumerate(totals):
                (out + (row * out_stride + column + i * lanes)).store(total.value)

    with k.loop(0, columns - lanes, width) as column:
        top = k.variable(0)
        with k.while_(lambda: top.value + _SHORT_TILE < rows):
            tile(top.value, column, tall, 2)
            top.value += tall
        with k.when(top.value < rows):
            tile(top.value, column, _SHORT_TILE, 2)
    ends_in_half_a_panel = (columns - 1) % width < lanes
    with k.when(ends_in_half_a_panel), k.loop(0, rows, _TALL_TILE) as first:
        tile(first, (columns - 1) & -width, _TALL_TILE, 1)
