"""The register-tiled matrix product that other kernels call, and the packing that it reads.

The right-hand matrix is read in column panels, each `panel_width` wide and padded with zeros.
"""

from __future__ import annotations

import numpy as np

from dataflow.native.builder import Builder
from dataflow.native.compiler import kernel
from dataflow.native.target import Target, host
from dataflow.native.values import Pointer, Value
from dataflow.native.vector_math import multiply_add
from tensor_map.dtypes import UINT8, Array, DType
from tensor_map.memory import aligned_zeros

TILE_ROWS = 6
PANELS_AT_ONCE = 4  # for one row, which needs that many sums in flight
_UNROLL = 4


def panel_width(dtype: DType, target: Target | None = None) -> int:
    return 2 * (target or host()).lanes(dtype)


def padded(columns: int, dtype: DType) -> int:
    width = panel_width(dtype)
    return -(-columns // width) * width


def pack(matrices: Array) -> Array:
    """From [..., depth, columns] to [..., panels, depth, panel_width]."""
    *batch, depth, columns = matrices.shape
    width = panel_width(matrices.dtype)
    whole, rest = divmod(columns, width)
    packed = aligned_zeros((*batch, whole + bool(rest), depth, width), matrices.dtype)
    by_row = np.moveaxis(packed, -3, -2)
    by_row[..., :whole, :] = matrices[..., : whole * width].reshape(*batch, depth, whole, width)
    if rest:
        by_row[..., whole, :rest] = matrices[..., whole * width :]
    return packed


def pad_row(row: Array) -> Array:
    """A vector in whole panels, as `multiply` reads its `start`."""
    return pack(row.reshape(1, -1)).reshape(-1)


@kernel
def pack_panels(k: Builder, dtype: DType) -> None:
    """`pack` for one matrix with any strides."""
    (source, target), (depth, columns, row_stride, step) = k.pointers(dtype, 2), k.integers(4)
    width = panel_width(dtype, k.target)
    with k.loop(*k.share(columns, width), width) as first:
        panel, count = target + first * depth, (columns - first).at_most(width)
        for is_run in k.either(step == 1):
            with k.loop(depth) as row:
                read, written = source + (row * row_stride + first * step), panel + row * width
                if is_run:
                    written.store(read.load(width, k.first_lanes(count, width)))
                    continue
                written.store(k.constant(0, dtype, width))
                with k.loop(count) as column:
                    written[column] = read[column * step]


@kernel
def multiply(k: Builder, dtype: DType) -> None:
    """out = start + a @ b. `start` is null, or rows in whole panels; a bias has stride zero.

    `b_row` is the stride inside a panel and `b_panel` that between panels: the panel width and
    `depth` times that when packed; the row length and the panel width for a row-major matrix
    whose rows can be read to the end of their last panel.
    """
    a, b, out, start = k.pointers(dtype, 4)
    rows, depth, columns, a_row, b_row, b_panel, out_row, start_row = k.integers(8)
    lanes, width = k.target.lanes(dtype), panel_width(dtype, k.target)
    spill = k.local(dtype, TILE_ROWS * width)
    ahead = k.variable(0)
    # While one panel is in use, its tiles each fetch a share of the next.
    half_share = (b_row * (_UNROLL * dtype.itemsize // 2)) // ((rows + TILE_ROWS - 1) // TILE_ROWS)

    def tile(
        row: Value, column: Value, height: int, panels: int, to: Pointer, to_row: Value
    ) -> None:
        places = [(i, j) for i in range(height) for j in range(2 * panels)]
        sums = {place: k.variable(k.constant(0, dtype, lanes)) for place in places}
        with k.when(start.address != 0):
            for (i, j), total in sums.items():
                total.value = (start + ((row + i) * start_row + column + j * lanes)).load(lanes)
        lefts = [a + (row + i) * a_row for i in range(height)]
        rights = [b + (column // width + panel) * b_panel for panel in range(panels)]

        def accumulate(index: Value) -> None:
            at = [right + index * b_row for right in rights]
            vectors = [(at[j // 2] + j % 2 * lanes).load(lanes) for j in range(2 * panels)]
            for i, left in enumerate(lefts):
                factor = left[index].splat(lanes)
                for j, vector in enumerate(vectors):
                    sums[i, j].value = multiply_add(factor, vector, sums[i, j].value)

        unrolled = depth & -_UNROLL if height > 3 else k.constant(0)
        if height > 3:
            with k.loop(0, unrolled, _UNROLL) as index:
                for step in range(_UNROLL):
                    if step % 2 == 0:
                        Pointer.at(ahead.value, UINT8).prefetch(2)
                        ahead.value += half_share
                    accumulate(index + step)
        with k.loop(unrolled, depth) as index:
            accumulate(index)
        for (i, j), total in sums.items():
            (to + (i * to_row + j * lanes)).store(total.value)

    wide = (rows == 1).where(columns & -(PANELS_AT_ONCE * width), 0)
    with k.loop(0, wide, PANELS_AT_ONCE * width) as column:
        tile(k.constant(0), column, 1, PANELS_AT_ONCE, out + column, out_row)
    with k.loop(wide, columns, width) as column:
        count = columns - column
        ahead.value = (b + (column // width + 1) * b_panel).address
        with k.loop(0, rows, TILE_ROWS) as row:
            corner, height = out + (row * out_row + column), (rows - row).at_most(TILE_ROWS)
            to = Pointer.at((count < width).where(spill.address, corner.address), dtype)
            for each in range(1, TILE_ROWS + 1):
                with k.when(height == each):
                    tile(row, column, each, 1, to, (count < width).where(width, out_row))
            with k.when(count < width), k.loop(height) as i, k.loop(count) as j:
                corner[i * out_row + j] = spill[i * width + j]
