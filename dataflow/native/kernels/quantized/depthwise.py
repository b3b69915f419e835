"""Depthwise convolution and maximum pooling of bytes, with the channels last.

No instruction sums across channels here, so the codes of several rows are first stacked into each
channel's word. One stack then serves every window that covers its column.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder, Span
from dataflow.native.codegen.byte_products import dot_halves
from dataflow.native.codegen.parameters import In, Int, Out, Record
from dataflow.native.codegen.target import host
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import Epilogue, LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.quantized.images import (
    Images,
    Stored,
    interleaved,
    padded_copy,
    shift_between,
)
from dataflow.native.kernels.quantized.methods import GROUP, Method, dot_method
from dataflow.native.kernels.tensor.bits import seen_as
from dataflow.native.kernels.tiling.epilogues import OutputRegion, Remainder, plan_integer_epilogue
from dataflow.native.kernels.tiling.runs import cover
from dataflow.native.kernels.tiling.tile import RegisterTile
from tensor_map.dtypes import INT8, INT16, INT32, UINT8, Array, DType
from tensor_map.memory.allocation import aligned_zeros
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import ceiling_divide, round_up
from tensor_map.sizes.specs import freeze
from tensor_map.values import are_equal

MOST_TAPS_ACROSS = 64  # since their loop is unrolled
_PIXELS = 7  # whose sums are in registers at once
_BLOCK_SUMS = 3072


class Slides(Record):
    """Padded images, and the windows' way over them. Steps count codes."""

    codes: In
    images: Int
    height: Int
    width: Int
    channels: Int
    image_step: Int
    down_step: Int
    taps_down: Int
    tap_down_step: Int


class DepthwiseFilters(NamedTuple):
    """For each vector of channels: the filters' totals, then [stacks, taps across] of words.

    A word holds the centred weights of `stacked` rows: as bytes for a `method`, else as int16.
    """

    words: Array
    method: Method | None
    stacked: int


def pack_filters(codes: Array, zero_points: Array) -> DepthwiseFilters:
    """`codes` is [channels, taps down, taps across]."""
    centred = codes.astype(INT16) - zero_points.reshape(-1, 1, 1)
    channels, down, across = centred.shape
    method = dot_method(host()) if are_equal(centred, centred.astype(INT8)) else None
    dtype, lanes = INT16 if method is None else INT8, host().lanes(INT32)
    in_word = INT32.itemsize // dtype.itemsize
    stacks = ceiling_divide(down, in_word)
    padded = np.zeros((round_up(channels, lanes), stacks * in_word, across), dtype)
    padded[:channels, :down] = centred
    words = aligned_zeros((len(padded) // lanes, 1 + stacks * across, lanes), INT32)
    words[:, 0] = padded.sum((1, 2)).reshape(-1, lanes)
    by_lane = padded.reshape(-1, lanes, stacks, in_word, across).transpose(0, 2, 4, 1, 3)
    words[:, 1:] = np.ascontiguousarray(by_lane).view(INT32).reshape(len(words), -1, lanes)
    return DepthwiseFilters(freeze(words), method, min(down, in_word))


def depthwise_calls(
    context: LoweringContext,
    images: Images,
    filters: DepthwiseFilters,
    out: Entry,
    epilogue: Epilogue,
) -> list[Call]:
    across, channels = images.across, int(images.channels)
    dtype = UINT8 if filters.method is None else filters.method.left_dtype
    stored = padded_copy(context, images, dtype, slack=_PIXELS * across.stride * channels)
    planned = plan_integer_epilogue(context, epilogue, out, channels)
    block_width = round_up(channels, host().lanes(INT32))
    block_pixels = _PIXELS * max(_BLOCK_SUMS // (_PIXELS * block_width), 1)
    call = convolve_channels(
        slides=_slides(images, stored),
        zero_point=seen_as(images.zero_point, UINT8),
        flip=shift_between(images.codes.dtype, dtype) % 256,
        filters=filters.words,
        blocks=context.scratch((context.threads, block_pixels, block_width), INT32),
        block_pixels=block_pixels,
        remainder=planned.remainder,
        dtype=dtype,
        method=filters.method,
        stacked=filters.stacked,
        taps=across.taps,
        stride=across.stride,
        dilation=across.dilation,
        work=out.size * across.taps * images.down.taps + planned.work,
    )
    return [*stored.calls, call, *planned.calls]


def _slides(images: Images, stored: Stored) -> Slides:
    return Slides(
        codes=stored.codes,
        images=images.batch,
        height=images.down.outputs,
        width=images.across.outputs,
        channels=images.channels,
        image_step=stored.image_step,
        down_step=images.down.stride * stored.row_step,
        taps_down=images.down.taps,
        tap_down_step=images.down.dilation * stored.row_step,
    )


def _start_of_line(slides: Slides, line: Value) -> Pointer:
    image, down = line // slides.height, line % slides.height
    return slides.codes + (image * slides.image_step + down * slides.down_step)


@kernel
def convolve_channels(
    k: Builder,
    slides: Slides,
    zero_point: Annotated[In, UINT8],
    flip: Int,
    filters: Annotated[In, INT32],
    blocks: Annotated[Out, INT32],
    block_pixels: Int,
    remainder: Remainder,
    *,
    dtype: DType,
    method: Method | None,
    stacked: int,
    taps: int,
    stride: int,
    dilation: int,
) -> None:
    """Gives `remainder` each channel's sums. `taps`, `stride` and `dilation` are those across.

    It reads whole vectors of channels and whole tiles of pixels, past the end of a row.
    """
    lanes, channels = k.target.lanes(INT32), slides.channels
    block_width, stacks = round_up(channels, lanes), ceiling_divide(slides.taps_down, stacked)
    sums = blocks + k.part * block_pixels * block_width
    zero = (zero_point[0] ^ flip.astype(UINT8)).astype(dtype).astype(INT32)

    def add_products(stack: Value, weights: Value, total: Value) -> Value:
        if method is None:
            return total + dot_halves(k.target, stack, weights.view(INT16))
        return method.add_products(k.target, [stack], weights, total)

    def emit_tile(corner: Pointer, words: Pointer, to: Pointer) -> None:
        tile = RegisterTile(k, _PIXELS, [-(words.load(lanes) * zero)], add_products)
        with k.loop(stacks) as which:
            # A row past the window's last has no weight, so the last stands in for it.
            downs = [
                (which * stacked + row).at_most(slides.taps_down - 1) for row in range(stacked)
            ]
            rows = [corner + down * slides.tap_down_step for down in downs]
            weights = [
                (words + (which * taps + 1 + tap) * lanes).load(lanes) for tap in range(taps)
            ]
            uses: dict[int, list[tuple[int, int]]] = {}
            for pixel, tap in np.ndindex(_PIXELS, taps):
                uses.setdefault(pixel * stride + tap * dilation, []).append((pixel, tap))
            for column in sorted(uses):
                lines = [(row + channels * column).load(lanes) for row in rows]
                stack = interleaved(lines, GROUP if method else 2)
                stack = stack if method else stack.astype(INT16)
                for pixel, tap in uses[column]:
                    tile.add_to_row(pixel, stack, [weights[tap]])
        tile.store(to + block_width * pixel for pixel in range(_PIXELS))

    with k.loop(*k.share(slides.images * slides.height)) as line:
        start = _start_of_line(slides, line)
        with k.loop(0, slides.width, block_pixels) as left:
            count = (slides.width - left).at_most(block_pixels)
            with k.loop(0, count, _PIXELS) as pixel, k.loop(0, channels, lanes) as channel:
                corner = start + ((left + pixel) * stride * channels + channel)
                words = filters + channel * (stacks * taps + 1)
                emit_tile(corner, words, sums + (pixel * block_width + channel))
            region = OutputRegion.of(
                line * slides.width + left, count, Span(k.constant(0), channels)
            )
            remainder.apply(k, region, sums, block_width)


def maxima_calls(context: LoweringContext, images: Images, out: Entry) -> list[Call]:
    """The images' zero point, which fills their padding, is their least code."""
    stored, across = padded_copy(context, images, out.dtype), images.across
    call = pool_maxima(
        slides=_slides(images, stored),
        out=out,
        taps=across.taps,
        stride=across.stride,
        dilation=across.dilation,
        dtype=out.dtype,
        lanes=min(host().vector_bytes, 1 << int(images.channels).bit_length() - 1),
        work=out.size * across.taps * images.down.taps,
    )
    return [*stored.calls, call]


@kernel
def pool_maxima(
    k: Builder,
    slides: Slides,
    out: Out,
    taps: Int,
    stride: Int,
    dilation: Int,
    *,
    dtype: DType,
    lanes: int,
) -> None:
    """The greatest code of each channel in each window, `lanes` channels at a time."""
    channels = slides.channels
    with k.loop(*k.share(slides.images * slides.height)) as line:
        start = _start_of_line(slides, line)
        with k.loop(slides.width) as pixel:

            def pool(channel: Value, count: int) -> None:
                corner = start + (pixel * stride * channels + channel)
                greatest = k.variable(corner.load(count))
                with k.loop(slides.taps_down) as down, k.loop(taps) as tap:
                    place = corner + (down * slides.tap_down_step + tap * dilation * channels)
                    greatest.value = greatest.value.at_least(place.load(count))
                (out + ((line * slides.width + pixel) * channels + channel)).store(greatest.value)

            cover(k, channels, lanes, pool)
