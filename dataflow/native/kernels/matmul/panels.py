"""The layout in which a product reads its right-hand matrix.

The matrix is cut into panels of `panel_width` columns, the last one padded with zeros. A panel's
rows follow each other in memory, so a tile reads it from start to end.
"""

from __future__ import annotations

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.codegen.target import Target, host
from dataflow.native.jit.kernel import kernel
from tensor_map.dimensions import round_up
from tensor_map.dtypes import Array, DType
from tensor_map.memory import aligned_zeros


def panel_width(dtype: DType, target: Target | None = None) -> int:
    """Two vectors of the type that the product computes in."""
    return 2 * (target or host()).lanes(dtype)


def padded(columns: int, dtype: DType) -> int:
    return round_up(columns, panel_width(dtype))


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
def pack_panels(
    k: Builder,
    source: In,
    panels: Out,
    depth: Int,
    columns: Int,
    row_stride: Int,
    column_stride: Int,
    *,
    dtype: DType,
) -> None:
    """`panels = pack(source)`, for one matrix of `depth` rows with any strides."""
    width = panel_width(dtype, k.target)
    with k.loop(*k.share(columns, width), width) as first:
        panel, count = panels + first * depth, (columns - first).at_most(width)
        for is_run in k.either(column_stride == 1):
            with k.loop(depth) as row:
                read = source + (row * row_stride + first * column_stride)
                written = panel + row * width
                if is_run:
                    written.store(read.load(width, k.first_lanes(count, width)))
                    continue
                written.store(k.constant(0, dtype, width))
                with k.loop(count) as column:
                    written[column] = read[column * column_stride]
