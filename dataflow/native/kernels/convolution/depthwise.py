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
from dataflow.native.codegen.parameters import Code, In, Int, MaybeIn, Out, Record
from dataflow.native.codegen.target import CACHE_LINE
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import maximum, multiply_add
from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.convolution.geometry import Sliding, Volume, lanes_for
from dataflow.native.kernels.tiling.epilogues import OutputRegion, PlannedEpilogue, Remainder
from dataflow.native.kernels.tiling.finish import Finish
from dataflow.native.kernels.tiling.tile import Arithmetic, RegisterTile
from dataflow.native.kernels.variants import words_for
from tensor_map.dtypes import UINT8, Array, DType
from tensor_map.memory.allocation import aligned_zeros
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import ceiling_divide, round_up

#: A `padded_mean` counts the taps that fall in the padding too.
Combination: TypeAlias = Literal["weighted", "maximum", "mean", "padded_mean"]

_STRIP_ELEMENTS = 4096  # of a row; the rows of a strip that one window spans then stay in cache
_MOST_UNROLLED_TAPS = 15
_WORK_PER_TAP = 3
_ARITHMETIC: dict[Combination, Arithmetic] = {
    "weighted": multiply_add,
    "maximum": lambda value, _, total: maximum(value, total),
    "mean": lambda value, _, total: value + total,
}


class Unrolling(NamedTuple):
    """With a `stride`, the `taps` along a row are unrolled, and its pixels share their loads."""

    pixels: int
    taps: int = 1
    stride: int | None = None


class WindowLines(Record):
    """The lines of the input that the windows of one row meet, along its rows or its slices."""

    count: Int
    step: Int
    weights_step: Int


class Strip(Record):
    """Columns `first` to `stop` of a row of the output, which starts at `pixel`."""

    pixel: Int
    first: Int
    stop: Int
    slices: WindowLines
    rows: WindowLines
    counted_lines: Int  # that a mean is over
    #: Addresses where the strip's next row first reads and writes; zero if they are in cache.
    next_read: Int
    next_write: Int
    next_lines: Int  # that are new to it, each `line_bytes` on
    line_bytes: Int


@kernel
def combine_windows(
    k: Builder,
    x: In,
    weights: MaybeIn,
    bias: MaybeIn,
    out: Out,
    images: Int,
    slices: Sliding,
    rows: Sliding,
    columns: Sliding,
    channels: Int,
    strip_width: Int,
    counts_padding: Int,
    combine: Code,
    finish: Finish,
    remainder: Remainder,
    *,
    dtype: DType,
) -> None:
    """Combines each window of `x` into a pixel of `out`, going down one strip after another.

    `weights` are [*taps, channels], and `combine` is a variant of `combine_strip`.
    """
    height, width, line = rows.outputs, columns.outputs, columns.size * channels
    strip_width = (width < 2 * strip_width).where(width, strip_width)
    strips, taps_line = ceiling_divide(width, strip_width), columns.taps * channels
    is_far = images * slices.size * rows.size * line * dtype.itemsize > k.target.near_bytes * 3 // 4
    some = k.share(images * slices.outputs * strips * height)
    with k.loop(some.first // height, ceiling_divide(some.stop, height)) as number:
        plane, first = number // strips, number % strips * strip_width
        front, slice_taps, counted_slices = _meeting(slices, plane % slices.outputs, counts_padding)
        source = x + (plane // slices.outputs * slices.size + front) * rows.size * line
        top_row = (some.first - number * height).at_least(0)
        with k.loop(top_row, (some.stop - number * height).at_most(height)) as row:
            top, row_taps, counted_rows = _meeting(rows, row, counts_padding)
            pixel, stop = (plane * height + row) * width, (first + strip_width).at_most(width)
            below = row * rows.stride - rows.before + (rows.taps - 1) * rows.dilation + 1
            next_read = source + (below * line + first * columns.stride * channels)
            strip = Strip(
                pixel=pixel,
                first=first,
                stop=stop,
                slices=_lines(slices, slice_taps, rows.size * line, rows.taps * taps_line),
                rows=_lines(rows, row_taps, line, taps_line),
                counted_lines=counted_slices * counted_rows,
                next_read=is_far.where(next_read.address, 0),
                next_write=(out + (pixel + width + first) * channels).address,
                next_lines=rows.stride.at_most(2),
                line_bytes=line * dtype.itemsize,
            )
            words = words_for(
                k,
                combine_strip,
                x=source + top * line,
                weights=weights + (slice_taps.first * rows.taps + row_taps.first) * taps_line,
                bias=bias,
                out=out,
                strip=strip,
                columns=columns,
                channels=channels,
                counts_padding=counts_padding,
                finish=finish,
                dtype=dtype,
            )
            k.call_address(combine, words, 0, 1)
            every = Span(k.constant(0), channels)
            remainder.apply(k, OutputRegion.of(pixel + first, stop - first, every))


def _lines(sliding: Sliding, taps: Span, step: Value, weights_step: Value) -> WindowLines:
    return WindowLines(
        count=taps.stop - taps.first, step=sliding.dilation * step, weights_step=weights_step
    )


@kernel
def combine_strip(
    k: Builder,
    x: In,
    weights: MaybeIn,
    bias: MaybeIn,
    out: Out,
    strip: Strip,
    columns: Sliding,
    channels: Int,
    counts_padding: Int,
    finish: Finish,
    *,
    how: Combination,
    dtype: DType,
    lanes: int,
    unrolling: Unrolling,
    has_slices: bool,
) -> None:
    """`x` and `weights` are at the start of the first line that the windows meet."""
    neutral = k.local(dtype, lanes)  # what a tap in the padding reads
    neutral.store(k.constant(-math.inf if how == "maximum" else 0, dtype, lanes))
    fetched, reach = k.variable(0), (columns.taps - 1) * columns.dilation + 1
    with k.loop(strip.first, strip.stop, unrolling.pixels) as column:
        # Past the end of the strip, a pixel goes to the last one's place and is written over.
        places = [(column + i).at_most(strip.stop - 1) for i in range(unrolling.pixels)]
        left = column * columns.stride - columns.before
        has_all = (left >= 0) & (
            left + (unrolling.pixels - 1) * columns.stride + reach <= columns.size
        )
        divisors = [
            (strip.counted_lines * _meeting(columns, place, counts_padding)[2]).astype(dtype)
            for place in (places if how == "mean" else ())
        ]
        with k.loop(0, channels, lanes) as channel:
            channel, first = channel.at_most(channels - lanes), k.variable(neutral.load(lanes))
            with k.when(bias.is_given):
                first.value = (bias + channel).load(lanes)
            tile = RegisterTile(k, len(places), [first.value], _ARITHMETIC[how])
            _fetch_ahead(
                k, strip, columns.stride, fetched, unrolling.pixels * lanes * dtype.itemsize
            )
            with _each(k, strip.slices.count, has_slices) as depth, k.loop(strip.rows.count) as row:
                source = x + (channel + strip.slices.step * depth + strip.rows.step * row)
                factors = weights + (channel + strip.slices.weights_step * depth)
                factors += strip.rows.weights_step * row
                for is_inside in k.either(has_all):
                    line = _Line(source, factors, columns, channels, None if is_inside else neutral)
                    for tap, run in _runs_of_taps(k, columns.taps, unrolling):
                        _add_taps(line, left, tap, tile, run, how)
            sums = tile.sums
            for total, divisor in zip(sums, divisors, strict=False):
                total.value /= divisor
            offsets = [(strip.pixel + place) * channels + channel for place in places]
            finish.apply(k, sums, offsets)
            for total, offset in reversed(list(zip(sums, offsets, strict=True))):
                (out + offset).store(total.value)


class _Line(NamedTuple):
    x: Pointer
    weights: Pointer
    columns: Sliding
    channels: Value
    padding: Pointer | None  # None where no tap falls in it


def _runs_of_taps(
    k: Builder, taps: Value, unrolling: Unrolling
) -> Iterator[tuple[Value | int, Unrolling]]:
    """Each run's first tap. Registers hold its weights, beside the sums and one element."""
    if unrolling.stride is None:
        with k.loop(taps) as tap:
            yield tap, unrolling
        return
    longest = k.target.registers - unrolling.pixels - 1
    for first in range(0, unrolling.taps, longest):
        if first:
            k.keep_order()
        yield first, unrolling._replace(taps=min(longest, unrolling.taps - first))


def _add_taps(
    line: _Line,
    left: Value,
    tap: Value | int,
    tile: RegisterTile,
    unrolling: Unrolling,
    how: Combination,
) -> None:
    """Adds the tile's taps from `tap` on. Its first window starts at column `left`."""
    columns, lanes, taps = line.columns, tile.lanes, range(unrolling.taps)
    weights = [line.weights + line.channels * (tap + j) for j in taps if how == "weighted"]
    factors = [one.load(lanes) for one in weights]
    column, step = left + columns.dilation * tap, 1 if unrolling.stride else columns.stride
    source = line.x + column * line.channels
    for number in range((unrolling.pixels - 1) * (unrolling.stride or 1) + unrolling.taps):
        address = source.address
        if line.padding is not None:
            address = ((column >= 0) & (column < columns.size)).where(address, line.padding.address)
        value = Pointer.at(address, source.dtype).load(lanes)
        for i in range(unrolling.pixels):
            if (j := number - i * (unrolling.stride or 1)) in taps:
                tile.add_to_row(i, value, [factors[j] if factors else None])
        column, source = column + step, source.apart(line.channels * step)


def _fetch_ahead(k: Builder, strip: Strip, stride: Value, fetched: Variable, size: int) -> None:
    """A tile that writes `size` bytes fetches as much of the strip's next row."""

    def fetch(address: Value) -> None:
        for offset in range(0, size, CACHE_LINE):
            (Pointer.at(address, UINT8) + offset).prefetch(2)

    with k.when(strip.next_read != 0):
        with k.loop(strip.next_lines) as i, k.loop(stride.at_most(2)) as j:
            fetch(strip.next_read + fetched.value * stride + i * strip.line_bytes + j * size)
        fetch(strip.next_write + fetched.value)
        fetched.value += size


def _meeting(sliding: Sliding, output: Value, counts_padding: Value) -> tuple[Value, Span, Value]:
    """Where an output's window first meets the input, its taps that do, and those that a mean is
    over, as in `AveragePool.counted_taps`."""
    start = output * sliding.stride - sliding.before
    first = ceiling_divide((-start).at_least(0), sliding.dilation)
    stop = ceiling_divide((sliding.size - start).at_least(0), sliding.dilation).at_most(
        sliding.taps
    )
    padded = (sliding.dilation > 1).where(
        sliding.taps, (sliding.size + sliding.after - start).at_most(sliding.taps)
    )
    counted = (counts_padding != 0).where(padded, stop - first).at_least(1)
    return start + first * sliding.dilation, Span(first, stop), counted


@contextmanager
def _each(k: Builder, count: Value, is_needed: bool) -> Iterator[Value | int]:
    with k.loop(count) if is_needed else nullcontext(0) as index:
        yield index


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
    slices, rows, columns = map(Sliding.of, volume.slides)
    packed, unrolling = None, Unrolling(4)
    if weights is not None:
        packed = context.weights.derived(weights, "depthwise", lambda: _pack(weights))
        unrolling = _unrolling_for(volume)
    channels, lanes = x.shape[-1], lanes_for(x.shape[-1], x.dtype)
    combine = combine_strip.compiled(
        how="mean" if how == "padded_mean" else how,
        dtype=x.dtype,
        lanes=lanes,
        unrolling=unrolling,
        has_slices=x.rank == 5,
    )
    return combine_windows(
        x=x,
        weights=packed,
        bias=bias,
        out=out,
        images=x.shape[0],
        slices=slices,
        rows=rows,
        columns=columns,
        channels=channels,
        strip_width=round_up(ceiling_divide(_STRIP_ELEMENTS, channels), unrolling.pixels),
        counts_padding=int(how == "padded_mean"),
        combine=combine,
        finish=epilogue.finish,
        remainder=epilogue.remainder,
        dtype=x.dtype,
        work=out.size * math.prod(volume.taps) * _WORK_PER_TAP + epilogue.work,
    )


def _unrolling_for(volume: Volume) -> Unrolling:
    columns = volume.columns
    pixels = 7 if not volume.varies[2] and columns.outputs % 7 == 0 else 8
    if columns.dilation > 1 or columns.stride > 2 or columns.taps > _MOST_UNROLLED_TAPS:
        return Unrolling(pixels)
    return Unrolling(pixels, columns.taps, columns.stride)


def _pack(weights: Array) -> Array:
    by_tap = weights.reshape(len(weights), -1).T
    packed = aligned_zeros(by_tap.shape, weights.dtype)
    packed[...] = by_tap
    return packed
