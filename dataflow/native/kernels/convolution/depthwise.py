"""Windows in which channels do not mix: depthwise convolution and pooling.

They do little for each element, so they read the input in place, in the order of memory, and skip
the taps that fall in the padding.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import maximum, multiply_add
from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.native.kernels.convolution.epilogues import Finish, emit_epilogue
from dataflow.native.kernels.convolution.tiles import Tile, lanes_for
from nodes.support.windows import Slide
from tensor_map.dtypes import INT64, Array, DType
from tensor_map.entries import Entry
from tensor_map.memory import aligned_zeros

Combination: TypeAlias = Literal["weighted", "maximum", "sum"]

_TILES = (Tile(3, 4), Tile(4, 3), Tile(4, 2), Tile(4, 1))
_RUN_ELEMENTS = 2048  # that an epilogue is called on, at least
_WORK_PER_TAP = 3


@legacy_kernel
def combine_windows(k: Builder, how: Combination, dtype: DType, lanes: int, tile: Tile) -> None:
    """The tables have a row of `_spans` for each output row and column."""
    (x, weights, bias, out), (row_spans, column_spans) = k.pointers(dtype, 4), k.pointers(INT64, 2)
    images, image_size, height, width, channels, run = k.integers(6)
    next_line, next_tap, next_pixel, kernel_line = k.integers(4)
    block, neutral = tile.vectors * lanes, -math.inf if how == "maximum" else 0

    def combine(pixels: int, row: Value, column: Value, image: Value) -> None:
        (down, top, lines), (across, left, taps) = (
            [spans[index * 3 + i] for i in range(3)]
            for spans, index in ((row_spans, row), (column_spans, column))
        )
        corner = x + (image * image_size + down + across)
        target = out + ((image * height + row) * width + column) * channels
        with k.loop(0, channels, block) as channel:
            channel = channel.at_most(channels - block)  # the last block overlaps
            firsts = [
                (bias + channel + j).load(lanes)
                if how == "weighted"
                else k.constant(neutral, dtype, lanes)
                for j in range(0, block, lanes)
            ]
            totals = [[k.variable(first) for first in firsts] for _ in range(pixels)]
            with k.loop(lines) as line, k.loop(taps) as tap:
                source = corner + (channel + line * next_line) + tap * next_tap
                factors = weights + (channel + (top + line) * kernel_line) + (left + tap) * channels
                for j in range(tile.vectors):
                    factor = (factors + j * lanes).load(lanes) if how == "weighted" else None
                    for i in range(pixels):
                        value = (source + next_pixel * i + j * lanes).load(lanes)
                        totals[i][j].value = _combined(how, value, factor, totals[i][j].value)
            for i, j in np.ndindex(pixels, tile.vectors):
                (target + channel + channels * i + j * lanes).store(totals[i][j].value)

    inner_start, inner_stop = k.integers(2)  # the columns that have all their taps
    first, stop = k.share(images * height)
    finished = k.variable(first)
    with k.loop(first, stop) as position:
        image, row, column = position // height, position % height, k.variable(0)
        with k.while_(lambda: column.value < width):
            is_inner = (column.value >= inner_start) & (column.value < inner_stop)
            for whole_tile in k.either(is_inner) if tile.pixels > 1 else (False,):
                pixels = tile.pixels if whole_tile else 1
                start = column.value.at_most(inner_stop - pixels) if whole_tile else column.value
                combine(pixels, row, start, image)
                column.value = start + pixels
        rows = position + 1 - finished.value
        with k.when((rows >= run) | (row == height - 1) | (position == stop - 1)):
            target = out + finished.value * width * channels
            emit_epilogue(k, target, image, (row + 1 - rows) * width, rows * width, channels)
            finished.value = position + 1


def depthwise_call(
    context: LoweringContext,
    how: Combination,
    x: Entry,
    slides: Sequence[Slide],
    weights: Array | None,
    bias: Entry | None,
    out: Entry,
    finish: Finish,
) -> Call:
    """`x` has its channels last."""
    (images, *_, channels), dtype = x.shape, x.dtype
    rows, columns = (Slide.pointwise(1), *slides)[-2:]
    lanes, line = lanes_for(channels, dtype), columns.size * channels
    tile = min(
        (tile for tile in _TILES if tile.vectors * lanes <= channels),
        key=lambda tile: -(-channels // (tile.vectors * lanes)) * (tile.vectors + 0.5),
    )
    if weights is None:  # nothing for pixels to share, and a third of the code to compile
        tile = tile._replace(pixels=1)
    spans = _spans(rows, line), _spans(columns, channels)
    inner = np.flatnonzero(spans[1][:, 2] == columns.taps).tolist()
    packed = (
        None
        if weights is None
        else context.weights.derived(weights, "depthwise", lambda: _pack(weights))
    )
    return combine_windows(how, dtype, lanes, tile)(
        *(x, packed, bias or np.zeros(channels, dtype), out, *spans),
        *(images, x.size // images, rows.outputs, columns.outputs, channels),
        _RUN_ELEMENTS // (columns.outputs * channels),
        *(rows.dilation * line, columns.dilation * channels, columns.stride * channels),
        columns.taps * channels,
        *((inner[0], inner[-1] + 1) if len(inner) >= tile.pixels else (0, 0)),
        *finish.arguments,
        work=out.size * rows.taps * columns.taps * _WORK_PER_TAP + finish.work,
    )


def _combined(how: Combination, value: Value, factor: Value | None, total: Value) -> Value:
    if factor is not None:
        return multiply_add(value, factor, total)
    return maximum(value, total) if how == "maximum" else value + total


def _spans(slide: Slide, step: int) -> Array:
    """For each output: the offset of its first tap in the input, that tap, and how many are in."""
    starts = np.arange(slide.outputs) * slide.stride - slide.before
    first = np.maximum(-(starts // slide.dilation), 0)
    stop = np.minimum((slide.size - 1 - starts) // slide.dilation + 1, slide.taps)
    return np.stack([(starts + first * slide.dilation) * step, first, stop - first], 1, dtype=INT64)


def _pack(weights: Array) -> Array:
    by_tap = weights.reshape(len(weights), -1).T
    packed = aligned_zeros(by_tap.shape, weights.dtype)
    packed[...] = by_tap
    return packed
