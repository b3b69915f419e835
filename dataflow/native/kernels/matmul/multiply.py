"""The register-tiled float product, for panels in any storage."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, TypeAlias

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import AnyIn, In, Int, Out, Record
from dataflow.native.codegen.target import CACHE_LINE, Target
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.matmul.blocks import Blocks, QuantizedBlock, decode
from dataflow.native.kernels.matmul.panels import load_row, panel_width
from dataflow.native.kernels.matmul.tiling import ProductResult, TilePlace, emit_tiles
from dataflow.native.kernels.tiling.tile import LONGEST_SUM, RegisterTile, elements_at, tallest_tile
from tensor_map.dtypes import FLOAT32, UINT8, DType
from tensor_map.sizes.dimensions import ceiling_divide, round_up

#: Emits loops over a panel, and yields each row's index, from `-depth` on, with its vectors.
_Rows: TypeAlias = Iterator[tuple[Value, list[Value]]]

#: Bytes between what a stream reads and what it asks the cache for.
_STREAM_AHEAD = 1024
_HEIGHTS_FOR_CODES = (1, 4)  # decoding takes the other registers
_LONGER_FOR_ONE_ROW = 16  # it has several sums, and long streams are the fastest
_SUMS_IN_FLIGHT = 4  # pairs of them, which hide the latency of a multiply-add


def tile_heights(target: Target, panels: int = 1) -> tuple[int, ...]:
    """Those that there is code for. One row is left to tiles of one panel."""
    return (1, *range(2, tallest_tile(target, 2) + 1, 2)) if panels == 1 else (2, 4, 6)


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
    # While some panels are in use, their tiles each fetch a share of the next ones.
    ahead, share = k.variable(0), k.variable(upcoming.bytes_per_row)
    with k.when(result.rows > heights[-1]):
        share.value //= ceiling_divide(result.rows, heights[-1])

    def sum_tile(place: TilePlace) -> RegisterTile:
        rows, panel, (begin, stop) = place
        is_one_row, is_first_tile = len(rows) == 1, (rows[0] == 0) & (begin == 0)
        ahead.value = is_first_tile.where(upcoming.panel(panel + panels), ahead.value)
        turns = _SUMS_IN_FLIGHT if is_one_row else 1
        in_flight = [RegisterTile.of_zeros(k, len(rows), 2 * panels, dtype) for _ in range(turns)]
        # Each row's end gets a register, and one index counts up to zero: the fewest instructions.
        ends = [left.apart(row * left_stride + stop) for row in rows]
        skipped = blocks.words_for(begin, width) if blocks else begin * width
        firsts = [right.elements + ((panel + i) * right.stride + skipped) for i in range(panels)]
        if blocks:
            weights = _decoded_rows(k, firsts[0], stop - begin, blocks)
        elif is_one_row and stored == dtype:
            is_cached = depth * result.columns * dtype.itemsize <= k.target.near_bytes // 2
            weights = _streamed_rows(k, firsts[0], stop - begin, is_cached)
        else:
            weights = _plain_rows(k, firsts, stop - begin, turns)
        for turn, (index, vectors) in enumerate(weights):
            in_flight[turn % turns].add(elements_at(ends, index), vectors)
            if not blocks and not is_one_row:
                for i in range(panels):
                    Pointer.at(ahead.value + i * upcoming.stride, UINT8).prefetch(2)
                ahead.value += share.value
        tile, *others = in_flight
        for other in others:
            for total, part in zip(tile.sums, other.sums, strict=True):
                total.value += part.value
        return tile

    longest = round_up(LONGEST_SUM, blocks.size) if blocks else LONGEST_SUM
    longest_sum = (result.rows == 1).where(_LONGER_FOR_ONE_ROW * longest, longest)
    emit_tiles(k, result, heights, sum_tile, depth, longest_sum, panels)


@kernel
def widen_panel(
    k: Builder, panel: AnyIn, out: Out, depth: Int, *, dtype: DType, blocks: Blocks | None
) -> None:
    """`out` is a narrow panel's first `depth` rows as floats. With `blocks`, those are whole."""
    lanes, width = k.target.lanes(dtype), panel_width(dtype, k.target)
    if blocks is None:
        weights = _plain_rows(k, [panel], depth, 1)
    else:
        weights = _decoded_rows(k, panel, depth, blocks)
    end = out + depth * width
    for index, pair in weights:
        for half, weight in enumerate(pair):
            (end + (index * width + half * lanes)).store(weight)


def _plain_rows(k: Builder, panels: list[Pointer], depth: Value, at_once: int) -> _Rows:
    """From start to end, which the processor's own prefetching serves best."""
    stride, rest = panel_width(panels[0].dtype, k.target), -(depth % at_once)
    ends = [panel + depth * stride for panel in panels]

    def vectors_at(index: Value) -> list[Value]:
        return [vector for end in ends for vector in load_row(k, end + index * stride)]

    with k.loop(-depth, rest, at_once) as first:
        for index in (first + step for step in range(at_once)):
            yield index, vectors_at(index)
    if at_once > 1:
        with k.loop(rest, 0) as index:
            yield index, vectors_at(index)


def _streamed_rows(k: Builder, panel: Pointer, depth: Value, is_cached: Value) -> _Rows:
    """Several runs of the panel side by side, which keeps more requests to memory in flight."""
    stride = panel_width(panel.dtype, k.target)
    end, run = panel + depth * stride, depth // _SUMS_IN_FLIGHT
    row_bytes = stride * panel.dtype.itemsize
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
