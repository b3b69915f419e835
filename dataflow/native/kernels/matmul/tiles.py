"""The register-tiled matrix product that other kernels call, and the packing that it reads.

The right-hand matrix is read in column panels, each `panel_width` wide and padded with zeros.
"""

from __future__ import annotations

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.target import Target, host
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.jit.compiler import legacy_kernel
from tensor_map.dtypes import UINT8, Array, DType
from tensor_map.memory import address_of, aligned_zeros

TILE_ROWS = 6
PANELS_AT_ONCE = 4  # for one row, which needs that many sums in flight
_ZEROS = aligned_zeros((PANELS_AT_ONCE * 128,), UINT8)  # the start of a tile that is given none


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


@legacy_kernel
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


@legacy_kernel
def multiply(k: Builder, dtype: DType, rectifies: bool = False) -> None:
    """out = start + a @ b. `start` is null, or rows in whole panels; a bias has stride zero.

    `b_row` is the stride inside a panel and `b_panel` that between panels: the panel width and
    `depth` times that when packed; the row length and the panel width for a row-major matrix
    whose rows can be read to the end of their last panel.
    """
    a, b, out, start = k.pointers(dtype, 4)
    rows, depth, columns, a_row, b_row, b_panel, out_row, start_row = k.integers(8)
    lanes, width = k.target.lanes(dtype), panel_width(dtype, k.target)
    shift = width.bit_length() - 1
    spill = k.local(dtype, TILE_ROWS * width)
    from_zero = start.address == 0
    start = Pointer.at(from_zero.where(address_of(_ZEROS), start.address), dtype)
    start_step, start_row = from_zero.where(0, 1), from_zero.where(0, start_row)
    # While one panel is in use, its tiles each fetch a share of the next.
    tiles = (rows + TILE_ROWS - 1).at_least(TILE_ROWS) // TILE_ROWS
    ahead, share = k.variable(0), b_row * dtype.itemsize // tiles

    def tile(
        row: Value, column: Value, to: Pointer, to_row: Value, height: int, panels: int
    ) -> None:
        first, sums = start + (row * start_row + column * start_step), []
        for _ in range(height):
            sums.append([k.variable((first + j * lanes).load(lanes)) for j in range(2 * panels)])
            first += start_row
        # Each row's end gets a register, and one index counts up to zero: the fewest instructions.
        ends = [a.apart((row + i) * a_row + depth) for i in range(height)]
        rights = [b + (((column >> shift) + n) * b_panel + depth * b_row) for n in range(panels)]
        with k.loop(-depth, 0) as index:  # unrolled, it runs no faster, and LLVM spills the sums
            at = [right + index * b_row for right in rights]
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
            to += to_row

    wide = (rows == 1).where(columns & -(PANELS_AT_ONCE * width), 0)
    with k.loop(0, wide, PANELS_AT_ONCE * width) as column:
        tile(k.constant(0), column, out + column, out_row, 1, PANELS_AT_ONCE)
    with k.loop(wide, columns, width) as column:
        count = columns - column
        ahead.value = (b + ((column >> shift) + 1) * b_panel).address
        with k.loop(0, rows, TILE_ROWS) as row:
            corner, height = out + (row * out_row + column), (rows - row).at_most(TILE_ROWS)
            to = Pointer.at((count < width).where(spill.address, corner.address), dtype)
            to_row = (count < width).where(width, out_row)
            for each in range(1, TILE_ROWS + 1):
                with k.when(height == each):
                    tile(row, column, to, to_row, each, 1)
            with k.when(count < width), k.loop(height) as i, k.loop(count) as j:
                corner[i * out_row + j] = spill[i * width + j]
