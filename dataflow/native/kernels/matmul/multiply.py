"""The register-tiled float product, for panels in any storage."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator
from typing import TypeAlias

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import AnyIn, In, Int, MaybeIn, Out, Record
from dataflow.native.codegen.target import CACHE_LINE, Target
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.matmul.blocks import Block, Blocks, decode
from dataflow.native.kernels.matmul.panels import load_row, panel_width
from dataflow.native.kernels.matmul.tiling import Result, Tile, emit_tiles, zero_sums
from tensor_map.dimensions import ceiling_divide, round_up
from tensor_map.dtypes import FLOAT32, UINT8, DType

#: Emits loops over a panel, and yields each row's index, from `-depth` on, with its two vectors.
_Rows: TypeAlias = Iterator[tuple[Value, list[Value]]]

#: Bytes between what a stream reads and what it asks the cache for.
_STREAM_AHEAD = 1024
_STAYS_IN_CACHE = 256 << 10  # bytes of a matrix for which that asking costs more than it gains
_HEIGHTS_FOR_CODES = (1, 4)  # decoding takes the other registers
LONGEST_SUM = 256  # terms, after which a sum starts again from zero to bound its drift
_LONGER_FOR_ONE_ROW = 16  # it has several sums, and long streams are the fastest
_SUMS_IN_FLIGHT = 4  # pairs of them, which hide the latency of a multiply-add


def tile_heights(target: Target) -> tuple[int, ...]:
    """Two vectors of sums for each row leave registers for a row of the panel and a factor.

    Each row also takes a register for its pointer, and x86 has those for 8 rows at most.
    """
    return (1, 2, 4, 6, 8) if target.has_many_registers else (1, 2, 4, 6)


def few_rows(target: Target, blocks: Blocks | None) -> int:
    """Up to this many rows, each tile widens narrow weights itself, sooner than `widen_panel`."""
    if blocks:
        return _HEIGHTS_FOR_CODES[-1]
    return 48 if target.has_many_registers else 12


class Panels(Record):
    """Strides count elements: from one row of a panel to the next, and between panels."""

    elements: AnyIn
    row_stride: Int
    panel_stride: Int


class Upcoming(Record):
    """Where the panels are stored, in bytes, so that one can be fetched while another is in use."""

    address: Int
    stride: Int
    bytes_per_row: Int

    def panel(self, number: Value) -> Value:
        return self.address + number * self.stride


@kernel
def multiply_tiles(
    k: Builder,
    left: In,
    left_stride: Int,
    depth: Int,
    right: Panels,
    result: Result,
    upcoming: Upcoming,
    *,
    dtype: DType,
    blocks: Blocks | None = None,
) -> None:
    """The `result` of `left @ right`, on one thread. With `blocks`, `depth` is whole blocks."""
    is_narrow = right.elements.dtype != dtype
    heights = _HEIGHTS_FOR_CODES if blocks else tile_heights(k.target)
    vector = k.constant(0, dtype, k.target.lanes(dtype))
    # While one panel is in use, its tiles each fetch a share of the next.
    tiles = ceiling_divide(result.rows.at_least(1), heights[-1])
    ahead, share = k.variable(0), upcoming.bytes_per_row // tiles

    def sum_tile(tile: Tile) -> list[list[Value]]:
        rows, panel, (begin, stop) = tile
        offset, is_one_row = panel * right.panel_stride, len(rows) == 1
        ahead.value = ((rows[0] == 0) & (begin == 0)).where(upcoming.panel(panel + 1), ahead.value)
        sets = [
            zero_sums(k, vector, len(rows)) for _ in range(_SUMS_IN_FLIGHT if is_one_row else 1)
        ]
        # Each row's end gets a register, and one index counts up to zero: the fewest instructions.
        ends = [left.apart(row * left_stride + stop) for row in rows]
        skipped = blocks.words_for(begin, 2 * vector.lanes) if blocks else begin * right.row_stride
        first, count = right.elements + (offset + skipped), stop - begin
        if blocks:
            weights = _decoded_rows(k, first, count, blocks)
        elif is_one_row and not is_narrow:
            is_cached = depth * result.columns * dtype.itemsize <= _STAYS_IN_CACHE
            weights = _streamed_rows(k, first, right.row_stride, count, is_cached)
        else:
            weights = _plain_rows(k, first, right.row_stride, count, len(sets))
        for turn, (index, pair) in enumerate(weights):
            for end, totals in zip(ends, sets[turn % len(sets)], strict=True):
                factor = end[index].splat(vector.lanes)
                for total, weight in zip(totals, pair, strict=True):
                    total.value = multiply_add(factor, weight, total.value)
            if not blocks and not is_one_row:
                Pointer.at(ahead.value, UINT8).prefetch(2)
                ahead.value += share
        return [
            [
                functools.reduce(operator.add, (one.value for one in parts))
                for parts in zip(*pairs, strict=True)
            ]
            for pairs in zip(*sets, strict=True)
        ]

    longest = round_up(LONGEST_SUM, blocks.size) if blocks else LONGEST_SUM
    longest_sum = (result.rows == 1).where(_LONGER_FOR_ONE_ROW * longest, longest)
    emit_tiles(k, result, heights, sum_tile, depth, longest_sum)


@kernel
def widen_panel(
    k: Builder, panel: AnyIn, out: Out, depth: Int, *, dtype: DType, blocks: Blocks | None
) -> None:
    """`out` is a narrow panel's first `depth` rows as floats. With `blocks`, those are whole."""
    lanes, width = k.target.lanes(dtype), panel_width(dtype, k.target)
    if blocks is None:
        weights = _plain_rows(k, panel, k.constant(width), depth, 1)
    else:
        weights = _decoded_rows(k, panel, depth, blocks)
    end = out + depth * width
    for index, pair in weights:
        for half, weight in enumerate(pair):
            (end + (index * width + half * lanes)).store(weight)


def _plain_rows(k: Builder, panel: Pointer, stride: Value, depth: Value, at_once: int) -> _Rows:
    """From start to end, which the processor's own prefetching serves best."""
    end, rest = panel + depth * stride, -(depth % at_once)
    with k.loop(-depth, rest, at_once) as first:
        for index in (first + step for step in range(at_once)):
            yield index, load_row(k, end + index * stride)
    if at_once > 1:
        with k.loop(rest, 0) as index:
            yield index, load_row(k, end + index * stride)


def _streamed_rows(
    k: Builder, panel: Pointer, stride: Value, depth: Value, is_cached: Value
) -> _Rows:
    """Several runs of the panel side by side, which keeps more requests to memory in flight."""
    end, run = panel + depth * stride, depth // _SUMS_IN_FLIGHT
    row_bytes = panel_width(panel.dtype, k.target) * panel.dtype.itemsize
    for stays in k.either(is_cached):
        with k.loop(-depth, run - depth) as first:
            for index in (first + run * number for number in range(_SUMS_IN_FLIGHT)):
                start = end + index * stride
                for line in () if stays else range(0, row_bytes, CACHE_LINE):
                    (start.view(UINT8) + (_STREAM_AHEAD + line)).prefetch(2)
                yield index, load_row(k, start)
    with k.loop(run * _SUMS_IN_FLIGHT - depth, 0) as index:
        yield index, load_row(k, end + index * stride)


def _decoded_rows(k: Builder, panel: Pointer, depth: Value, blocks: Blocks) -> _Rows:
    width = panel_width(FLOAT32, k.target)
    with k.loop(depth // blocks.size) as number:
        first_word = panel + number * blocks.words(width)
        block = Block(k, first_word, blocks)
        parameters = list(zip(block.scales(), block.zeros(), strict=True))
        with k.loop(blocks.code_words) as row:
            words = list(zip(block.words(row), parameters, strict=True))
            index = number * blocks.size - depth + row * blocks.codes_per_word
            for field in range(blocks.codes_per_word):
                yield index + field, [decode(k, blocks, word, field, *both) for word, both in words]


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

    Strides are those of rows, in elements. A bias has stride zero, and `start` may be `out`.

    `right_stride` is the stride inside a panel and `panel_stride` that between panels: the panel
    width and `depth` times that when packed; the row length and the panel width for a row-major
    matrix whose rows can be read to the end of their last panel.
    """
    k.call(
        multiply_tiles,
        left=left,
        left_stride=left_stride,
        depth=depth,
        right=Panels(elements=right, row_stride=right_stride, panel_stride=panel_stride),
        result=Result(
            out=out,
            out_stride=out_stride,
            start=start,
            start_stride=start_stride,
            floor=0.0 if rectifies else -math.inf,
            rows=rows,
            columns=columns,
        ),
        upcoming=Upcoming(
            address=right.address,
            stride=panel_stride * dtype.itemsize,
            bytes_per_row=right_stride * dtype.itemsize,
        ),
        dtype=dtype,
    )
