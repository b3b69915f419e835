"""Convolution by its definition, in any shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.native.kernels.convolution.bands import Bands, Image, each_band
from dataflow.native.kernels.convolution.epilogues import Finish, emit_epilogue
from dataflow.native.kernels.convolution.tiles import Tiling, emit_blocks
from nodes.support.windows import Slide
from tensor_map.dtypes import INT32, INT64, Array, DType
from tensor_map.entries import Entry

_BAND_ELEMENTS = 8 << 10  # of input and output together, which then stay in the nearest cache
_FEWEST_PIXELS = 96  # that share one reading of weights that are too large for it


@legacy_kernel
def convolve(k: Builder, dtype: DType) -> None:
    (weights, bias, out), (starts, terms) = k.pointers(dtype, 3), k.pointers(INT32, 2)
    blocks, (count, depth, height, width, filters) = k.pointer(INT64), k.integers(5)
    with each_band(k, dtype) as band:
        target = out + (band.image * height + band.row) * width * filters
        pixels, places = band.rows * width, (band.x, weights, bias, target)
        emit_blocks(k, blocks, count, places, starts, terms, pixels, depth, filters)
        emit_epilogue(k, target, band.image, band.row * width, pixels, filters)


def direct_call(
    context: LoweringContext,
    x: Entry,
    is_planar: bool,
    slides: Sequence[Slide],
    weights: Array,
    bias: Entry | None,
    out: Entry,
    finish: Finish,
) -> Call | None:
    channels, (filters, depth) = x.shape[1 if is_planar else -1], weights.shape[:2]
    groups, taps = channels // depth, tuple(map(_useful_taps, slides))
    image = Image(*_as_image(slides, taps), channels, is_planar)
    tiling = Tiling.for_output(out, groups)
    bands = Bands(image, _rows_in_a_band(image, weights, tiling.pixels))
    if not bands.fits_tables:
        return None

    def pack() -> Array:
        kept = [slice(one.start, one.stop) for one in taps]
        useful = np.moveaxis(weights, 1, -1)[(slice(None), *kept)]
        return tiling.pack(useful.reshape(groups, filters // groups, -1))

    packed, terms = (
        context.weights.derived(weights, ("direct", groups, taps), pack),
        bands.terms(depth),
    )
    blocks = tiling.blocks(groups, len(terms), depth * bands.channel_step, filters // groups)
    return convolve(x.dtype)(
        *(packed, bias, out, bands.starts(), terms, blocks),
        *(len(blocks), len(terms), image.rows.outputs, image.columns.outputs, filters),
        *bands.arguments(context, x),
        *finish.arguments,
        work=out.size * len(terms) + finish.work if x.shape[0] * image.rows.outputs > 1 else 0,
    )


def _useful_taps(slide: Slide) -> range:
    """Leaves out the taps at either end that only ever fall in the padding."""
    last_start = (slide.outputs - 1) * slide.stride - slide.before
    first = min(max(-(last_start // slide.dilation), 0), slide.taps - 1)
    stop = min((slide.size - 1 + slide.before) // slide.dilation + 1, slide.taps)
    return range(first, max(stop, first + 1))


def _as_image(slides: Sequence[Slide], taps: Sequence[range]) -> tuple[Slide, Slide]:
    """Rows and columns with only the given taps, so that `before` may be negative."""
    trimmed = [
        slide._replace(taps=len(kept), before=slide.before - kept.start * slide.dilation)
        for slide, kept in zip(slides, taps, strict=True)
    ]
    if all(s.taps == s.stride == 1 and s.before == 0 and s.outputs == s.size for s in trimmed):
        trimmed = [Slide.pointwise(math.prod(slide.size for slide in trimmed))]
    return trimmed[0], trimmed[1] if trimmed[1:] else Slide.pointwise(1)


def _rows_in_a_band(image: Image, weights: Array, tile_pixels: int) -> int:
    rows, width = image.rows, image.columns.outputs
    elements = rows.stride * image.columns.size * image.channels + width * len(weights)
    fewest = _FEWEST_PIXELS if weights.size > _BAND_ELEMENTS else 4 * tile_pixels
    count = max(_BAND_ELEMENTS // elements, -(-fewest // width))
    overlap = rows._replace(outputs=1).reach // rows.stride - 1  # rows that two bands both copy
    count = max(count, min(2 * overlap, 8 * _BAND_ELEMENTS // elements))
    if count * width < 32 * tile_pixels:  # whole tiles
        count += -count % (tile_pixels // math.gcd(tile_pixels, width))
    return rows.outputs if 3 * count >= 2 * rows.outputs else count
