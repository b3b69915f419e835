"""Products with so few rows or columns that panels would be mostly padding, or not repay packing.

Both kernels read their matrices where they lie. They differ in the axis that fills a vector.
"""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.parameters import In, Int, Out, Record
from dataflow.native.codegen.target import host
from dataflow.native.codegen.vector_math import across
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.tiling.tile import (
    FEWEST_SUMS,
    LONGEST_SUM,
    RegisterTile,
    elements_at,
    tallest_tile,
)
from tensor_map.dtypes import DType
from tensor_map.sizes.dimensions import ceiling_divide

MOST_ROWS_IN_PLACE = 4  # of `multiply_in_place`, which has a variant for each count

_LINES_AT_ONCE = 4  # more would each be fetched too slowly
_COST_OF_A_TOTAL = 5  # in multiply-adds, to sum across a vector and store the result
_FEWEST_TERMS_AT_ONCE = 16


class DotOperands(Record):
    """The rows of a left matrix, or the columns of a right one, each with its terms side by side.

    `out_step` leads from one line's results to the next one's.
    """

    elements: In
    count: Int
    out_step: Int


def is_sooner_along_depth(depth: int, columns: int, dtype: DType, has_narrow_tiles: bool) -> bool:
    """Than in one panel, which takes two multiply-adds for each term, though at a higher rate.

    Narrow tiles take one.
    """
    vectors = ceiling_divide(depth, host().lanes(dtype))
    return 3 * columns * (vectors + _COST_OF_A_TOTAL) < (2 if has_narrow_tiles else 4) * depth


@kernel
def multiply_along_depth(
    k: Builder,
    many: DotOperands,
    few: DotOperands,
    out: Out,
    depth: Int,
    *,
    dtype: DType,
    breadth: int,
) -> None:
    """The dot product of each of `many` lines with each of `few`, `breadth` of those at a time."""
    lanes = k.target.lanes(dtype)
    height = min(_LINES_AT_ONCE, tallest_tile(k.target, breadth))
    with k.loop(*k.share(many.count, height), height) as top, k.loop(0, few.count, breadth) as left:
        # A tile that would pass the last line repeats it.
        rows = [(top + i).at_most(many.count - 1) for i in range(height)]
        columns = [(left + j).at_most(few.count - 1) for j in range(breadth)]
        totals = RegisterTile(k, height, [k.constant(0, dtype)] * breadth)
        with k.loop(0, depth, LONGEST_SUM * lanes) as first:
            tile = RegisterTile.of_zeros(k, height, breadth, dtype)
            lefts = [many.elements.apart(row * depth) for row in rows]
            rights = [few.elements.apart(column * depth) for column in columns]
            for chunk in k.chunks((first + LONGEST_SUM * lanes).at_most(depth), lanes, first):
                tile.add(map(chunk.load, lefts), [chunk.load(right) for right in rights])
            for total, vector in zip(totals.sums, tile.sums, strict=True):
                total.value += across(vector.value)
        for row, row_totals in zip(rows, totals.rows, strict=True):
            for column, total in zip(columns, row_totals, strict=True):
                out[row * many.out_step + column * few.out_step] = total.value


@kernel
def multiply_in_place(
    k: Builder, left: In, right: In, out: Out, depth: Int, columns: Int, *, dtype: DType, rows: int
) -> None:
    """out = left @ right, all row-major. It reads `right` once, a few whole rows at a time."""
    lanes = k.target.lanes(dtype)
    wide = FEWEST_SUMS // max(rows, 2) * lanes
    first, stop = k.share(columns, wide)
    whole = stop - (stop - first) % wide
    in_first_cache = k.target.first_cache // 2 // dtype.itemsize // columns
    at_once = in_first_cache.at_least(_FEWEST_TERMS_AT_ONCE).at_most(LONGEST_SUM)
    lefts = [left + depth * row for row in range(rows)]
    with k.loop(0, depth, at_once) as begin:

        def emit_tile(chunks: list[Chunk]) -> None:
            tile = RegisterTile.of_zeros(k, rows, len(chunks), dtype)
            with k.loop(begin, (begin + at_once).at_most(depth)) as term:
                line = right + term * columns
                tile.add(elements_at(lefts, term), [chunk.load(line) for chunk in chunks])
            for row, totals in enumerate(tile.rows):
                for chunk, total in zip(chunks, totals, strict=True):
                    with k.when(begin > 0):
                        total.value += chunk.load(out + columns * row)
                    chunk.store(out + columns * row, total.value)

        with k.loop(first, whole, wide) as start:
            emit_tile([Chunk(start + offset, lanes, None) for offset in range(0, wide, lanes)])
        for chunk in k.chunks(stop, lanes, whole):
            emit_tile([chunk])
