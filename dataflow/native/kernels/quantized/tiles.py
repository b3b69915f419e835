"""Covers a block of a product of bytes with tiles, and sums along its left rows.

A left row need not be contiguous, so that it can be a convolution's window. It is made of runs,
which lie at the same offsets from the start of every row. A run's last group is read whole.
"""

from __future__ import annotations

from functools import partial
from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.byte_products import dot_halves
from dataflow.native.codegen.parameters import In, Int, Out, Record
from dataflow.native.codegen.target import CACHE_LINE
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.quantized.methods import GROUP, Method
from dataflow.native.kernels.quantized.panels import HEADER
from dataflow.native.kernels.tiling.tile import RegisterTile, elements_at, load_vectors
from tensor_map.dtypes import INT16, INT32, INT64, UINT8
from tensor_map.sizes.dimensions import ceiling_divide

MOST_ROWS = 60  # of a block, whose sums then take at most half of the nearest cache
#: The lines of a block's `row_terms`. The first two multiply those lines of a panel's header.
ROW_SUM, ROW_ZERO_POINT, ROW_EXCESS, ROW_TERMS = 0, 1, 2, 3


class Corrections(Record):
    """Which lines of `row_terms` the zero points call for, each `MOST_ROWS` long."""

    row_terms: Annotated[In, INT32]
    first: Int
    stop: Int


class ByteRows(Record):
    """`starts` has each row's address, and repeats the last to fill a tile.

    `offsets` has each run's, in bytes. `run` counts codes.
    """

    starts: Annotated[In, INT64]
    count: Int
    offsets: Annotated[In, INT64]
    runs: Int
    run: Int


@kernel
def multiply_byte_tiles(
    k: Builder,
    rows: ByteRows,
    corrections: Corrections,
    panel: Annotated[In, INT32],
    initial: Annotated[In, INT32],
    sums: Annotated[Out, INT32],
    upcoming: Int,
    *,
    method: Method,
    vectors: int,
) -> None:
    """sums[row, :] = initial + the row times the panel - its corrections, wrapping at 32 bits.

    `sums` has the method's panel width, and room for whole tiles. The tiles fetch the next panel,
    at the address `upcoming`, into the cache.
    """
    target, lanes = k.target, k.target.lanes(INT32)
    tallest, width = method.tile_rows(target), method.panel_width(target)
    group_bytes, line_bytes = GROUP * method.left_dtype.itemsize, vectors * target.vector_bytes
    run_bytes = ceiling_divide(rows.run, GROUP) * group_bytes
    ahead, share = k.variable(upcoming), line_bytes // ceiling_divide(rows.count, tallest)

    def group_at(place: Pointer) -> list[Value]:
        return [place.view(INT32)[word].splat(lanes) for word in range(group_bytes // 4)]

    def emit_tile(first: Value, height: int) -> None:
        starts = [Pointer.at(rows.starts[first + row], UINT8) for row in range(height)]
        firsts = load_vectors(initial, vectors, lanes)
        tile = RegisterTile(k, height, firsts, partial(method.add_products, target))
        fetches = ceiling_divide(line_bytes, CACHE_LINE * (2 if height == tallest else 1))
        step, line = ceiling_divide(share, fetches).at_most(CACHE_LINE), k.variable(0)
        with k.loop(rows.runs) as which:
            offset = rows.offsets[which]
            with k.loop(offset, offset + run_bytes, group_bytes) as place:
                for fetch in range(fetches):
                    Pointer.at(ahead.value + step * fetch, UINT8).prefetch(2)
                ahead.value += step * fetches
                rights = load_vectors(panel + HEADER * width + line.value, vectors, lanes)
                line.value += vectors * lanes
                tile.add((group_at(start + place) for start in starts), rights)
        terms = [corrections.row_terms + (first + row) for row in range(height)]
        if method is Method.PAIRED:
            excesses = elements_at(terms, ROW_EXCESS * MOST_ROWS)
            tile.add(excesses, [None] * vectors, lambda excess, _, total: total - excess)
        with k.loop(corrections.first, corrections.stop) as number:
            header = load_vectors(panel + number * width, vectors, lanes)
            tile.add(elements_at(terms, number * MOST_ROWS), header, _subtract_product)
        tile.store(sums + first * width + row * width for row in range(height))

    # A shorter tile takes the last rows if they fit in it.
    done = k.variable(0)
    for height, shorter in ((tallest, tallest - 2), (tallest - 2, 1), (1, 0)):
        with k.while_(lambda shorter=shorter: rows.count - done.value > shorter):  # type: ignore[misc]
            emit_tile(done.value, height)
            done.value += height


def _subtract_product(left: Value, right: Value, total: Value) -> Value:
    return total - left * right


@kernel
def sum_rows(
    k: Builder,
    rows: ByteRows,
    sums: Annotated[Out, INT32],
    excesses: Annotated[Out, INT32],
    *,
    method: Method,
) -> None:
    """The sum of each row's codes, and for `PAIRED` its excess. It reads a vector past each run."""
    target, dtype = k.target, method.left_dtype
    lanes, words = target.lanes(dtype), target.lanes(INT32)
    positions = k.constant(list(range(lanes)), dtype, lanes)
    whole = (rows.run - 1) // lanes * lanes  # what follows is from one code to a whole vector
    rest = (rows.run - whole).astype(dtype)
    in_run, in_groups = positions < rest, positions < (rest + (GROUP - 1) & -GROUP)
    ones = k.constant(1, dtype, lanes)

    with k.loop(rows.count) as row:
        total, excess = (k.variable(k.constant(0, INT32, words)) for _ in range(2))

        def include(counted: Value, multiplied: Value) -> None:
            if method is not Method.PAIRED:
                total.value = method.add_products(target, [counted], ones, total.value)
                return
            total.value += dot_halves(target, counted, ones)
            partners = (multiplied.view(INT64) << 32).view(INT16)  # of each group's last two codes
            excess.value += dot_halves(target, multiplied, partners)

        with k.loop(rows.runs) as which:
            run = Pointer.at(rows.starts[row] + rows.offsets[which], dtype)
            with k.loop(0, whole, lanes) as first:
                codes = (run + first).load(lanes)
                include(codes, codes)
            codes = (run + whole).load(lanes)
            include(in_run.where(codes, 0), in_groups.where(codes, 0))
        sums[row], excesses[row] = across(total.value), across(excess.value)
