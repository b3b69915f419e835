"""Windows in which channels do not mix: depthwise convolution and pooling.

They do little for each element, so they read the input where it lies. A tile is a few pixels of a
row by one vector of channels.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Literal, NamedTuple, TypeAlias

from dataflow.native.codegen.builder import Builder, Span, Variable
from dataflow.native.codegen.parameters import In, Int, MaybeIn, Out
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import maximum, multiply_add
from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.convolution.epilogues import Finish, PlannedEpilogue, Region, Remainder
from dataflow.native.kernels.convolution.fetching import CACHE_LINE
from dataflow.native.kernels.convolution.geometry import Volume, Way, lanes_for
from tensor_map.dimensions import ceiling_divide, round_up
from tensor_map.dtypes import UINT8, Array, DType
from tensor_map.entries import Entry
from tensor_map.memory import aligned_zeros

#: A `padded_mean` counts the taps that fall in the padding too.
Combination: TypeAlias = Literal["weighted", "maximum", "mean", "padded_mean"]

_STRIP_ELEMENTS = 4096  # of a row; the rows of a strip that one window spans then stay in cache
_NEAR_ELEMENTS = 96 << 10  # of an input that the second cache may still hold
_MOST_UNROLLED_TAPS = 7
_WORK_PER_TAP = 3


class Tile(NamedTuple):
    """With a `stride`, the `taps` along a row are unrolled, and its pixels share their loads."""

    pixels: int
    taps: int = 1
    stride: int | None = None


@kernel
def combine_windows(
    k: Builder,
    x: In,
    weights: MaybeIn,
    bias: MaybeIn,
    out: Out,
    images: Int,
    slices: Way,
    rows: Way,
    columns: Way,
    channels: Int,
    finish: Finish,
    remainder: Remainder,
    *,
    how: Combination,
    dtype: DType,
    lanes: int,
    tile: Tile,
    has_slices: bool,
) -> None:
    """Combines each window of `x` into a pixel of `out`. `weights` are [*taps, channels]."""
    neutral = k.local(dtype, lanes)  # what a tap in the padding reads
    neutral.store(k.constant(-math.inf if how == "maximum" else 0, dtype, lanes))
    height, width, weighs = rows.outputs, columns.outputs, how == "weighted"
    strip = round_up(ceiling_divide(k.constant(_STRIP_ELEMENTS), channels), tile.pixels)
    strip = (width < 2 * strip).where(width, strip)
    strips, line = ceiling_divide(width, strip), columns.size * channels
    is_far = images * slices.size * rows.size * line > _NEAR_ELEMENTS
    reach = (tile.pixels - 1) * columns.stride + (columns.taps - 1) * columns.dilation + 1

    def add_line(sums: list[Variable], source: Pointer, factors: Pointer, left: Value) -> None:
        """`source` is the start of a row, and `left` the column of the first tap."""
        for is_inside in k.either((left >= 0) & (left + reach <= columns.size)):
            with nullcontext(0) if tile.stride else k.loop(columns.taps) as tap:
                first = left + columns.dilation * tap
                taps, step = range(tile.taps), tile.stride or 1
                shares = [(factors + channels * (tap + j)).load(lanes) for j in taps if weighs]
                walker = (source + first * channels).address
                step_bytes = (
                    channels if tile.stride else channels * columns.stride
                ) * dtype.itemsize
                for number in range((tile.pixels - 1) * step + tile.taps):
                    at = first + (number if tile.stride else columns.stride * number)
                    address = walker
                    walker = walker + step_bytes
                    if not is_inside:
                        address = ((at >= 0) & (at < columns.size)).where(address, neutral.address)
                    value = Pointer.at(address, dtype).load(lanes)
                    for i, total in enumerate(sums):
                        if (j := number - i * step) in taps:
                            factor = shares[j] if weighs else None
                            total.value = _combined(how, value, factor, total.value)

    def fetch_ahead(ahead: tuple[Variable, Variable]) -> None:
        """A tile's share of what the strip's next row will read first and write."""
        (read, written), size = ahead, tile.pixels * lanes * dtype.itemsize

        def fetch(address: Value) -> None:
            for offset in range(0, size, CACHE_LINE):
                (Pointer.at(address, UINT8) + offset).prefetch(2)

        with k.when(is_far):
            with k.loop(rows.stride.at_most(2)) as i, k.loop(columns.stride.at_most(2)) as j:
                fetch(read.value + i * line * dtype.itemsize + j * size)
            fetch(written.value)
            read.value += columns.stride * size
            written.value += size

    with k.loop(*k.share(images * slices.outputs * strips * height)) as position:
        row, rest = position % height, position // height
        plane, start = rest // strips, rest % strips * strip
        image, depth = (
            (plane // slices.outputs, plane % slices.outputs) if has_slices else (plane, 0)
        )
        stop, pixel = (start + strip).at_most(width), (plane * height + row) * width
        top, row_taps = _taps_inside(rows, row)
        front, slice_taps = _taps_inside(slices, depth) if has_slices else (0, None)
        bottom = (image * slices.size + front) * rows.size + top + (rows.taps - 1) * rows.dilation
        newest = x + ((bottom + 1) * line + start * columns.stride * channels)
        ahead = (
            k.variable(newest.address),
            k.variable((out + (pixel + width + start) * channels).address),
        )
        with k.loop(start, stop, tile.pixels) as column:
            # Past the end of the row, a pixel goes to the last one's place and is written over.
            places = [(column + i).at_most(width - 1) for i in range(tile.pixels)]
            divisors = []
            if how in ("mean", "padded_mean"):
                count = _counted(rows, row, how) * _counted(slices, depth, how)
                divisors = [(count * _counted(columns, at, how)).astype(dtype) for at in places]
            with k.loop(0, channels, lanes) as channel:
                channel, first = channel.at_most(channels - lanes), k.variable(neutral.load(lanes))
                with k.when(bias.address != 0):
                    first.value = (bias + channel).load(lanes)
                sums = [k.variable(first.value) for _ in places]
                fetch_ahead(ahead)
                with _each(k, slice_taps) as slice_tap, k.loop(*row_taps) as row_tap:
                    at = image * slices.size + front + slices.dilation * slice_tap
                    source = x + (at * rows.size + top + row_tap * rows.dilation) * line
                    factors = weights + (rows.taps * slice_tap + row_tap) * columns.taps * channels
                    left = column * columns.stride - columns.before
                    add_line(sums, source + channel, factors + channel, left)
                for total, divisor in zip(sums, divisors, strict=False):
                    total.value /= divisor
                offsets = [(pixel + place) * channels + channel for place in places]
                finish.apply(k, sums, offsets)
                for total, offset in reversed(list(zip(sums, offsets, strict=True))):
                    (out + offset).store(total.value)
        every = Span(k.constant(0), channels)
        remainder.apply(k, out, Region.of(pixel + start, k.constant(1), stop - start, width, every))


def _taps_inside(way: Way, output: Value | int) -> tuple[Value, Span]:
    """Where an output's first tap falls, and which of its taps fall in the input."""
    start = way.stride * output - way.before
    return start, _taps_between(way, start, 0, way.size)


def _taps_between(way: Way, start: Value, low: Value | int, high: Value) -> Span:
    first = ceiling_divide((low - start).at_least(0), way.dilation)
    return Span(first, ceiling_divide((high - start).at_least(0), way.dilation).at_most(way.taps))


def _counted(way: Way, output: Value | int, how: Combination) -> Value:
    """As `AveragePool.counted_taps`."""
    start = way.stride * output - way.before
    if how == "mean":
        first, stop = _taps_between(way, start, 0, way.size)
        return (stop - first).at_least(1)
    padded = (way.size + way.after - start).at_most(way.taps).at_least(1)
    return (way.dilation > 1).where(way.taps, padded)


@contextmanager
def _each(k: Builder, span: Span | None) -> Iterator[Value | int]:
    with nullcontext(0) if span is None else k.loop(*span) as index:
        yield index


def _combined(how: Combination, value: Value, factor: Value | None, total: Value) -> Value:
    if factor is not None:
        return multiply_add(value, factor, total)
    return maximum(value, total) if how == "maximum" else value + total


def depthwise_call(
    context: LoweringContext,
    how: Combination,
    x: Entry,
    volume: Volume,
    weights: Array | None,
    bias: Entry | None,
    out: Entry,
    epilogue: PlannedEpilogue,
) -> Call:
    """`x` has its channels last."""
    volume = volume.turned() if volume.is_still(2) else volume
    slices, rows, columns = map(Way.of, volume.slides)
    packed, tile = None, Tile(4)
    if weights is not None:
        packed = context.weights.derived(weights, "depthwise", lambda: _pack(weights))
        tile = _tile_for(volume)
    return combine_windows(
        x=x,
        weights=packed,
        bias=bias,
        out=out,
        images=x.shape[0],
        slices=slices,
        rows=rows,
        columns=columns,
        channels=x.shape[-1],
        finish=epilogue.finish,
        remainder=epilogue.remainder,
        how=how,
        dtype=x.dtype,
        lanes=lanes_for(x.shape[-1], x.dtype),
        tile=tile,
        has_slices=x.rank == 5,
        work=out.size * math.prod(volume.taps) * _WORK_PER_TAP + epilogue.work,
    )


def _tile_for(volume: Volume) -> Tile:
    columns = volume.columns
    pixels = 7 if not volume.varies[2] and columns.outputs % 7 == 0 else 8
    if columns.dilation > 1 or columns.stride > 2 or columns.taps > _MOST_UNROLLED_TAPS:
        return Tile(pixels)
    return Tile(pixels, columns.taps, columns.stride)


def _pack(weights: Array) -> Array:
    by_tap = weights.reshape(len(weights), -1).T
    packed = aligned_zeros(by_tap.shape, weights.dtype)
    packed[...] = by_tap
    return packed
