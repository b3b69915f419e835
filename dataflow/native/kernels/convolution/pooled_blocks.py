"""Pools a block of a convolution's output, which lies in its thread's scratch space."""

from __future__ import annotations

import functools

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, MaybeCode, MaybeOut, Record
from dataflow.native.codegen.vector_math import maximum
from dataflow.native.jit.kernel import kernel
from nodes.fused.pooled import POOL_SIDE
from tensor_map.dtypes import DType
from tensor_map.sizes.dimensions import ceiling_divide


class PooledImages(Record):
    """What `pool_block` writes. A convolution that is not pooled has no `code`."""

    code: MaybeCode
    out: MaybeOut
    height: Int
    width: Int


class BlockPlace(Record):
    """In the convolution's output. The row and the column are those of a square's first pixel."""

    image: Int
    row: Int
    rows: Int
    column: Int
    columns: Int
    first_filter: Int
    stop_filter: Int


NOT_POOLED = PooledImages(code=None, out=None, height=0, width=0)


@kernel
def pool_block(
    k: Builder,
    block: In,
    width: Int,
    filters: Int,
    place: BlockPlace,
    pooled: PooledImages,
    *,
    dtype: DType,
    lanes: int,
) -> None:
    """The maximum of each square of a block, whose lines have room for `width` pixels."""
    top, left = place.row // POOL_SIDE, place.column // POOL_SIDE
    rows = ceiling_divide(place.rows, POOL_SIDE).at_most(pooled.height - top)
    columns = ceiling_divide(place.columns, POOL_SIDE).at_most(pooled.width - left)
    with k.loop(rows) as row:
        # A square that is cut short repeats its last row or column.
        lines = [(row * POOL_SIDE + i).at_most(place.rows - 1) * width for i in range(POOL_SIDE)]
        first_pixel = (place.image * pooled.height + top + row) * pooled.width + left
        with k.loop(columns) as column:
            pixels = [(column * POOL_SIDE + j).at_most(place.columns - 1) for j in range(POOL_SIDE)]
            square = [block.apart((line + pixel) * filters) for line in lines for pixel in pixels]
            target = pooled.out.apart((first_pixel + column) * filters)
            with k.loop(place.first_filter, place.stop_filter, lanes) as start:
                first = start.at_most(place.stop_filter - lanes)
                values = [(one + first).load(lanes) for one in square]
                (target + first).store(functools.reduce(maximum, values))
