"""The register-tiled float product, for panels in any storage."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Annotated, TypeAlias

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import AnyIn, In, Int, Out, Record
from dataflow.native.codegen.target import CACHE_LINE, Target
from dataflow.native.codegen.values import Operand, Pointer, Value
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.matmul.blocks import Blocks, QuantizedBlock, decode
from dataflow.native.kernels.matmul.panels import load_row, panel_width
from dataflow.native.kernels.matmul.tiling import ProductResult, TilePlace, emit_one_row, emit_tiles
from dataflow.native.kernels.tiling.tile import (
    LONGEST_SUM,
    RegisterTile,
    count_on,
    elements_at,
    tallest_tile,
)
from tensor_map.dtypes import FLOAT32, UINT8, DType
from tensor_map.sizes.dimensions import ceiling_divide, round_up

#: Emits loops over a panel, and yields each row's index, from `-depth` on, with its vectors.
_Rows: TypeAlias = Iterator[tuple[Value, list[Value]]]

#: Bytes between what a stream reads and what it asks the cache for.
_STREAM_AHEAD = 1024
_HEIGHTS_FOR_CODES = (1, 4)  # decoding takes the other registers
_LONGER_FOR_ONE_ROW = 16  # it has several sums, and long streams are the fastest
#: With 16 registers, a fifth of the instructions for one term would be the loop's own.
_TERMS_IN_A_TURN = 4
_SUMS_IN_FLIGHT = 4  # pairs of them, which hide the latency of a multiply-add


def tile_heights(target: Target, panels: int = 1) -> tuple[int, ...]:
    """Those that there is code for, beside that for a product of one row."""
    return tuple(range(2, tallest_tile(target, 2) + 1, 2)) if panels == 1 else (2, 4, 6)


def few_rows(target: Target, blocks: Blocks | None) -> int:
    """Up to this many rows, each tile widens narrow weights itself, sooner than `widen_panel`."""
    if blocks:
        return _HEIGHTS_FOR_CODES[-1]
    return 48 if target.has_many_registers else 12


class Panels(Record):
    """Packed ones, which start `stride` elements apart."""

    elements: Annotated[In, "stored"]
    stride: Int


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
    result: ProductResult,
    upcoming: Upcoming,
    *,
    dtype: DType,
    stored: DType,
    blocks: Blocks | None = None,
    panels: int = 1,
) -> None:
    """The `result` of `left @ right`, on one thread, in tiles that are so many `panels` wide.

    With `blocks`, `depth` is whole blocks. With several `panels`, the columns are whole tiles.
    """
    heights = _HEIGHTS_FOR_CODES if blocks else tile_heights(k.target, panels)
    width = panel_width(dtype, k.target)
    longest = round_up(LONGEST_SUM, blocks.size) if blocks else LONGEST_SUM
    zeros = k.constant(0, dtype, width)  # two registers as one value are half the code to write

    def first_row(place: TilePlace, later: int = 0) -> Pointer:
        skipped = (
            blocks.words_for(place.terms.first, width) if blocks else place.terms.first * width
        )
        return right.elements + ((place.panel + later) * right.stride + skipped)

    def sum_codes(place: TilePlace) -> RegisterTile:
        assert blocks is not None
        (begin, stop), turns = place.terms, _SUMS_IN_FLIGHT if place.height == 1 else 1
        in_flight = [RegisterTile.of_zeros(k, place.height, 2, dtype) for _ in range(turns)]
        ends = place.row_starts(left + stop, left_stride)
        weights = _decoded_rows(k, first_row(place), stop - begin, blocks)
        for turn, (index, vectors) in enumerate(weights):
            in_flight[turn % turns].add(elements_at(ends, index), vectors)
        return _together(in_flight)

    def sum_row(place: TilePlace) -> RegisterTile:
        (begin, stop), panel = place.terms, first_row(place)
        in_flight = [RegisterTile(k, 1, [zeros]) for _ in range(_SUMS_IN_FLIGHT)]
        choices: Iterable[bool] = [False]
        if stored == dtype and k.target.gains_from_streams:
            choices = k.either(depth * result.columns * dtype.itemsize > k.target.near_bytes // 2)
        for is_streamed in choices:
            if is_streamed:
                terms = _streamed_terms(k, left + begin, panel, stop - begin)
            else:
                weights = _plain_rows(k, [panel], stop - begin, _SUMS_IN_FLIGHT)
                end = left.apart(stop)
                terms = ((end[index], vectors) for index, vectors in weights)
            for tile, (factor, vectors) in zip(itertools.cycle(in_flight), terms, strict=False):
                tile.add([factor], vectors)
        return _together(in_flight)

    def sum_tile(place: TilePlace) -> RegisterTile:
        begin, stop = place.terms
        is_tight = place.height == heights[-1] and not k.target.has_many_registers
        at_once = _TERMS_IN_A_TURN if is_tight and stored == dtype else 1
        with k.when((place.top | begin) == 0):
            ahead.value = upcoming.panel(place.panel + panels)
        tile = RegisterTile(k, place.height, [zeros] * panels)
        # Each row's end gets a register, and one index counts up to zero: the fewest instructions.
        ends = place.row_starts(left + stop, left_stride)
        firsts = [first_row(place, later) for later in range(panels)]
        for turn, (index, vectors) in enumerate(_plain_rows(k, firsts, stop - begin, at_once)):
            tile.add(elements_at(ends, index), vectors)
            if at_once > 1:
                k.keep_order()
            if turn % 2 == 0:
                for later in range(panels):
                    Pointer.at(ahead.value + later * upcoming.stride, UINT8).prefetch(2)
                count_on(ahead, share.value * min(at_once, 2))
        return tile

    if blocks:
        longest_sum = (result.rows == 1).where(_LONGER_FOR_ONE_ROW * longest, longest)
        emit_tiles(k, result, heights, sum_codes, depth, longest_sum)
        return
    if panels == 1:
        with k.when(result.rows == 1):
            emit_one_row(k, result, sum_row, depth, _LONGER_FOR_ONE_ROW * longest)
            k.return_(0)
    # While some panels are in use, their tiles each fetch a share of the next ones.
    ahead, share = k.variable(0), k.variable(upcoming.bytes_per_row)
    with k.when(result.rows > heights[-1]):
        share.value //= ceiling_divide(result.rows, heights[-1])
    emit_tiles(k, result, heights, sum_tile, depth, longest, panels)


def _together(tiles: list[RegisterTile]) -> RegisterTile:
    tile, *others = tiles
    for other in others:
        for total, part in zip(tile.sums, other.sums, strict=True):
            total.value += part.value
    return tile


@kernel
def widen_panel(
    k: Builder, panel: AnyIn, out: Out, depth: Int, *, dtype: DType, blocks: Blocks | None
) -> None:
    """`out` is a narrow panel's first `depth` rows as floats. With `blocks`, those are whole."""
    width = panel_width(dtype, k.target)
    if blocks is None:
        weights = _plain_rows(k, [panel], depth, 1)
    else:
        weights = _decoded_rows(k, panel, depth, blocks)
    end = out + depth * width
    for index, vectors in weights:
        for number, vector in enumerate(vectors):
            (end + (index * width + number * vector.lanes)).store(vector)


def _plain_rows(k: Builder, panels: list[Pointer], depth: Value, at_once: int) -> _Rows:
    """From start to end, which the processor's own prefetching serves best.

    `at_once` is a power of two.
    """
    stride, rest = panel_width(panels[0].dtype, k.target), -(depth & at_once - 1)
    index, rows = k.variable(-depth), [k.variable(panel.address) for panel in panels]
    for count, stop in ((at_once, rest), (1, 0)) if at_once > 1 else ((1, 0),):
        with k.while_(lambda stop=stop: index.value < stop):  # type: ignore[misc]
            starts = [Pointer.at(row.value, panels[0].dtype) for row in rows]
            for step in range(count):
                yield index.value + step, [load_row(k, one + step * stride) for one in starts]
            for row in rows:
                count_on(row, count * stride * panels[0].dtype.itemsize)
            count_on(index, count)


def _streamed_terms(k: Builder, left: Pointer, panel: Pointer, depth: Value) -> _Rows:
    """Each element of one `left` row, with the panel's vectors for it.

    Several runs of the panel are read side by side, which keeps more requests to memory in flight.
    """
    stride, run = panel_width(panel.dtype, k.target), depth // _SUMS_IN_FLIGHT
    ends = [
        (left.apart(run * n), panel.apart(run * n * stride)) for n in range(1, _SUMS_IN_FLIGHT + 1)
    ]
    row_bytes = stride * panel.dtype.itemsize
    index, offset = k.variable(-run), k.variable(-run * row_bytes)

    def each_turn(stop: Operand, runs: list[tuple[Pointer, Pointer]], fetches: bool) -> _Rows:
        with k.while_(lambda: index.value < stop):
            for elements, rows in runs:
                start = rows.view(UINT8) + offset.value
                for line in range(0, row_bytes, CACHE_LINE) if fetches else ():
                    (start + (_STREAM_AHEAD + line)).prefetch(2)
                yield elements[index.value], [load_row(k, start.view(panel.dtype))]
            count_on(offset, row_bytes)
            count_on(index, 1)

    yield from each_turn(0, ends, fetches=True)
    yield from each_turn(depth & _SUMS_IN_FLIGHT - 1, ends[-1:], fetches=False)


def _decoded_rows(k: Builder, panel: Pointer, depth: Value, blocks: Blocks) -> _Rows:
    width = panel_width(FLOAT32, k.target)
    with k.loop(depth // blocks.size) as number:
        first_word = panel + number * blocks.words(width)
        block = QuantizedBlock(k, first_word, blocks)
        parameters = list(zip(block.scales(), block.zeros(), strict=True))
        with k.loop(blocks.code_words) as row:
            words = list(zip(block.words(row), parameters, strict=True))
            index = number * blocks.size - depth + row * blocks.codes_per_word
            for field in range(blocks.codes_per_word):
                yield index + field, [decode(k, blocks, word, field, *both) for word, both in words]


def emit_packed_product(
    k: Builder,
    left: Pointer,
    left_stride: Value,
    depth: Value,
    panels: Pointer,
    result: ProductResult,
) -> None:
    """The `result` of `left` times a whole packed matrix of its own type, on one thread."""
    dtype, width = left.dtype, panel_width(left.dtype, k.target)
    row_bytes = width * dtype.itemsize
    k.call(
        multiply_tiles,
        left=left,
        left_stride=left_stride,
        depth=depth,
        right=Panels(elements=panels, stride=depth * width),
        result=result,
        upcoming=Upcoming(
            address=panels.address, stride=depth * row_bytes, bytes_per_row=row_bytes
        ),
        dtype=dtype,
        stored=dtype,
    )
