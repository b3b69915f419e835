"""3x3 convolution by Winograd's F(2x2, 3x3): 16 products for a square of four outputs, not 36.

Each 4x4 patch of the input is transformed, each of its 16 places is a pointwise convolution, and
the results are transformed back. The transforms only add and subtract, so rounding errors stay
near those of the definition; but an infinite input gives NaN where that might give infinity.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.native.kernels.convolution.bands import Bands, Image, each_band, offsets
from dataflow.native.kernels.convolution.epilogues import Finish, emit_epilogue
from dataflow.native.kernels.convolution.tiles import Tiling, emit_blocks
from nodes.support.windows import Slide
from tensor_map.dtypes import INT32, INT64, Array, DType
from tensor_map.entries import Entry

_FILTER_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_PLACES = 16
_FEWEST_CHANNELS = 32  # with fewer, the transforms cost about what they save
_FEWEST_PIXELS = 49  # with fewer, so does reading the larger weights
_STAGGER = 16  # elements between places, which keeps them out of each other's cache sets


def suits_winograd(slides: Sequence[Slide], weights: Array, x: Entry, out: Entry) -> bool:
    """For `x` with its channels last. A size that can vary is taken to be large."""
    return (
        [(slide.taps, slide.stride, slide.dilation) for slide in slides] == [(3, 1, 1)] * 2
        and x.shape[-1] == weights.shape[1]
        and min(weights.shape[:2]) >= _FEWEST_CHANNELS
        and (any(out.varies[1:3]) or math.prod(out.shape[1:3]) >= _FEWEST_PIXELS)
    )


@legacy_kernel
def convolve_squares(k: Builder, dtype: DType) -> None:
    weights, bias, out, scratch = k.pointers(dtype, 4)
    (starts, runs, terms), blocks = k.pointers(INT32, 3), k.pointer(INT64)
    count, height, width, channels, filters, line, patch_place, product_place = k.integers(8)
    lanes, across = k.target.lanes(dtype), (width + 1) >> 1
    patches = scratch + k.part * (patch_place + product_place) * _PLACES
    products = patches + patch_place * _PLACES
    with each_band(k, dtype) as band:
        squares = band.rows * across
        with k.loop(squares) as square, k.loop(0, channels, lanes) as channel:
            channel = channel.at_most(channels - lanes)
            patch = _load(band.x + starts[square] + channel, line, channels, lanes)
            target = patches + (square * channels + channel)
            for i, values in enumerate(_both_ways(_transform_input, patch)):
                for j, value in enumerate(values):
                    (target + patch_place * (4 * i + j)).store(value)

        places = (patches, weights, Pointer.at(k.constant(0), dtype), products)
        emit_blocks(k, blocks, count, places, runs, terms, squares, channels, filters)

        image = out + band.image * height * width * filters
        with k.loop(band.rows) as row, k.loop(across) as column:
            top, left = (band.row + row) * 2, column * 2
            corner = image + (top * width + left) * filters
            # Past an odd edge, an output goes to its neighbour's place and is then written over.
            down = (top + 1 < height).where(width * filters, 0)
            right = (left + 1 < width).where(filters, 0)
            with k.loop(0, filters, lanes) as channel:
                channel = channel.at_most(filters - lanes)
                source = products + ((row * across + column) * filters + channel)
                patch = _load(source, product_place * 4, product_place, lanes)
                patch[1][1] += (bias + channel).load(lanes)  # every output adds this place once
                outputs = _both_ways(_transform_output, patch)
                for i, j in ((1, 1), (1, 0), (0, 1), (0, 0)):
                    (corner + (down * i + right * j + channel)).store(outputs[i][j])
        pixel = band.row * 2 * width
        pixels = (band.rows * 2).at_most(height - band.row * 2) * width
        emit_epilogue(k, image + pixel * filters, band.image, pixel, pixels, filters)


def winograd_call(
    context: LoweringContext,
    x: Entry,
    slides: Sequence[Slide],
    weights: Array,
    bias: Entry | None,
    out: Entry,
    finish: Finish,
) -> Call | None:
    (filters, channels), dtype = weights.shape[:2], x.dtype
    rows, columns = (one._replace(taps=4, stride=2, outputs=-(-one.outputs // 2)) for one in slides)
    tiling = Tiling(filters, dtype)
    bands = Bands(Image(rows, columns, channels, False), _rows_in_a_band(rows, columns, weights))
    squares = bands.count * columns.outputs
    if not bands.fits_tables:
        return None

    def pack() -> Array:
        both = np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM).astype(dtype)
        return tiling.pack((both @ weights.reshape(-1, 9).T).reshape(_PLACES, filters, channels))

    places = [-(-squares * size // _STAGGER) * _STAGGER | _STAGGER for size in (channels, filters)]
    scratch = context.scratch((context.threads, _PLACES, sum(places)), dtype)
    blocks = tiling.blocks(_PLACES, channels, *places)
    return convolve_squares(dtype)(
        *(
            context.weights.derived(weights, "winograd", pack),
            bias or np.zeros(filters, dtype),
            out,
            scratch,
        ),
        *(bands.starts(), offsets((squares, channels)), offsets((channels, 1)), blocks),
        *(len(blocks), *out.shape[1:3], channels, filters, bands.line, *places),
        *bands.arguments(context, x),
        *finish.arguments,
        work=out.size * channels * 5 + finish.work,
    )


def _rows_in_a_band(rows: Slide, columns: Slide, weights: Array) -> int:
    """Every band reads all the weights, so larger ones call for more squares in each."""
    squares = min(max(len(weights) // 3, 18), 96)
    bands = max(rows.outputs * columns.outputs // squares, 1)
    return -(-rows.outputs // bands)


def _load(corner: Pointer, down: Value, right: Value, lanes: int) -> list[list[Value]]:
    return [[(corner + down * i + right * j).load(lanes) for j in range(4)] for i in range(4)]


def _both_ways(
    transform: Callable[..., list[Value]], square: list[list[Value]]
) -> list[list[Value]]:
    columns = [transform(*column) for column in zip(*square, strict=True)]
    return [transform(*row) for row in zip(*columns, strict=True)]


def _transform_input(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    return [a - c, b + c, c - b, b - d]


def _transform_output(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    return [a + b + c, b - c - d]
