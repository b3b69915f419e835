"""The register-tiled matrix product that other kernels call."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, MaybeIn, Out
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.matmul.panels import panel_width
from tensor_map.dimensions import ceiling_divide
from tensor_map.dtypes import UINT8, DType

TILE_ROWS = 6
PANELS_AT_ONCE = 4  # for one row, which needs that many sums in flight


@kernel
def multiply(
    k: Builder,
    left: In,
    right: In,
    out: Out,
    start: MaybeIn,
    rows: Int,
    depth: Int,
    columns: Int,
    left_stride: Int,
    right_stride: Int,
    panel_stride: Int,
    out_stride: Int,
    start_stride: Int,
    *,
    dtype: DType,
    rectifies: bool = False,
) -> None:
    """out = start + left @ right, on one thread, and no less than zero if it `rectifies`.

    Strides are those of rows, in elements. The rows of `start` are read to the end of their last
    panel; a bias has stride zero, and `start` may be `out`.

    `right_stride` is the stride inside a panel and `panel_stride` that between panels: the panel
    width and `depth` times that when packed; the row length and the panel width for a row-major
    matrix whose rows can be read to the end of their last panel.
    """
    lanes, width = k.target.lanes(dtype), panel_width(dtype, k.target)
    shift = width.bit_length() - 1
    spill = k.local(dtype, TILE_ROWS * width)
    # While one panel is in use, its tiles each fetch a share of the next.
    tiles = ceiling_divide(rows.at_least(1), k.constant(TILE_ROWS))
    ahead, share = k.variable(0), right_stride * dtype.itemsize // tiles

    def tile(
        row: Value, column: Value, to: Pointer, to_stride: Value, height: int, panels: int
    ) -> None:
        zero = k.constant(0, dtype, lanes)
        sums = [[k.variable(zero) for _ in range(2 * panels)] for _ in range(height)]
        with k.when(start.address != 0):
            first = start + (row * start_stride + column)
            for totals in sums:
                for j, total in enumerate(totals):
                    total.value = (first + j * lanes).load(lanes)
                first += start_stride
        # Each row's end gets a register, and one index counts up to zero: the fewest instructions.
        ends = [left.apart((row + i) * left_stride + depth) for i in range(height)]
        rights = [
            right + (((column >> shift) + n) * panel_stride + depth * right_stride)
            for n in range(panels)
        ]
        with k.loop(-depth, 0) as index:  # unrolled, it runs no faster, and LLVM spills the sums
            at = [one + index * right_stride for one in rights]
            vectors = [(at[j // 2] + j % 2 * lanes).load(lanes) for j in range(2 * panels)]
            for end, totals in zip(ends, sums, strict=True):
                factor = end[index].splat(lanes)
                for total, vector in zip(totals, vectors, strict=True):
                    total.value = multiply_add(factor, vector, total.value)
            if panels == 1:
                Pointer.at(ahead.value, UINT8).prefetch(2)
                ahead.value += share
        for totals in sums:
            for j, total in enumerate(totals):
                (to + j * lanes).store(total.value.at_least(0) if rectifies else total.value)
            to += to_stride

    wide = (rows == 1).where(columns & -(PANELS_AT_ONCE * width), 0)
    with k.loop(0, wide, PANELS_AT_ONCE * width) as column:
        tile(k.constant(0), column, out + column, out_stride, 1, PANELS_AT_ONCE)
    with k.loop(wide, columns, width) as column:
        count = columns - column
        ahead.value = (right + ((column >> shift) + 1) * panel_stride).address
        with k.loop(0, rows, TILE_ROWS) as row:
            corner, height = out + (row * out_stride + column), (rows - row).at_most(TILE_ROWS)
            to = Pointer.at((count < width).where(spill.address, corner.address), dtype)
            to_stride = (count < width).where(width, out_stride)
            for each in range(1, TILE_ROWS + 1):
                with k.when(height == each):
                    tile(row, column, to, to_stride, each, 1)
            with k.when(count < width), k.loop(height) as i, k.loop(count) as j:
                corner[i * out_stride + j] = spill[i * width + j]
