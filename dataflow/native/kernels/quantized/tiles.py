"""The register tiles of a product of bytes, and the sums along its left rows.

A left row need not be contiguous, so that it can be a convolution's window. It is made of runs,
which lie at the same offsets from the start of every row. A run's last group is read whole.
"""

from __future__ import annotations

from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.byte_products import (
    add_byte_dot,
    add_signed_byte_dot,
    dot_halves,
    split_bytes,
)
from dataflow.native.codegen.parameters import In, Int, Out, Record
from dataflow.native.codegen.target import CACHE_LINE, Target
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.quantized.methods import GROUP, Method
from tensor_map.dimensions import ceiling_divide
from tensor_map.dtypes import INT16, INT32, INT64, UINT8


class Rows(Record):
    """`starts` has each row's address, and repeats the last to fill a tile.

    `offsets` has each run's, in bytes. `run` counts codes.
    """

    starts: Annotated[In, INT64]
    count: Int
    offsets: Annotated[In, INT64]
    runs: Int
    run: Int


def words_of(rows: Rows) -> list[Value | Pointer]:
    """For a call through `Code`."""
    return [rows.starts, rows.count, rows.offsets, rows.runs, rows.run]


@kernel
def multiply_tiles(
    k: Builder,
    rows: Rows,
    lines: Annotated[In, INT32],
    initial: Annotated[In, INT32],
    sums: Annotated[Out, INT32],
    upcoming: Int,
    *,
    method: Method,
    vectors: int,
) -> None:
    """sums[row, :] = initial + the row times a panel's `lines`, wrapping at 32 bits.

    `sums` has the method's panel width, and room for whole tiles. The tiles fetch the next panel,
    at the address `upcoming`, into the cache.
    """
    target, lanes = k.target, k.target.lanes(INT32)
    tallest, width = method.tile_rows(target), method.panel_width(target)
    group_bytes, line_bytes = GROUP * method.left_dtype.itemsize, vectors * target.vector_bytes
    run_bytes = ceiling_divide(rows.run, GROUP) * group_bytes
    ahead, share = k.variable(upcoming), line_bytes // ceiling_divide(rows.count, tallest)

    def tile(first: Value, height: int) -> None:
        starts = [Pointer.at(rows.starts[first + row], UINT8) for row in range(height)]
        firsts = [(initial + vector * lanes).load(lanes) for vector in range(vectors)]
        totals = [[k.variable(one) for one in firsts] for _ in starts]
        fetches = ceiling_divide(line_bytes, CACHE_LINE * (2 if height == tallest else 1))
        step, line = ceiling_divide(share, fetches).at_most(CACHE_LINE), k.variable(0)
        with k.loop(rows.runs) as which:
            offset = rows.offsets[which]
            with k.loop(offset, offset + run_bytes, group_bytes) as place:
                for fetch in range(fetches):
                    Pointer.at(ahead.value + step * fetch, UINT8).prefetch(2)
                ahead.value += step * fetches
                rights = [(lines + line.value + j * lanes).load(lanes) for j in range(vectors)]
                line.value += vectors * lanes
                for start, row_totals in zip(starts, totals, strict=True):
                    group = (start + place).view(INT32)
                    left = [group[word].splat(lanes) for word in range(group_bytes // 4)]
                    for total, right in zip(row_totals, rights, strict=True):
                        total.value = _add_products(target, method, total.value, left, right)
        for row, row_totals in enumerate(totals):
            for vector, total in enumerate(row_totals):
                (sums + first * width + (row * width + vector * lanes)).store(total.value)

    # A shorter tile takes the last rows if they fit in it.
    done = k.variable(0)
    for height, shorter in ((tallest, tallest - 2), (tallest - 2, 1), (1, 0)):
        with k.while_(lambda shorter=shorter: rows.count - done.value > shorter):  # type: ignore[misc]
            tile(done.value, height)
            done.value += height


def _add_products(
    target: Target, method: Method, total: Value, left: list[Value], right: Value
) -> Value:
    if method is Method.SIGNED_DOT:
        return add_signed_byte_dot(total, left[0], right)
    if method is not Method.PAIRED:
        return add_byte_dot(target, total, left[0], right)
    even, odd = split_bytes(right, signed=True)
    return total + dot_halves(target, left[0].view(INT16) + odd, left[1].view(INT16) + even)


@kernel
def sum_rows(
    k: Builder,
    rows: Rows,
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
                total.value = _add_products(target, method, total.value, [counted], ones)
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
