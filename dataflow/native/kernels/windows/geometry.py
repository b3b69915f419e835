"""Works out, for a plan, the bands that an image is walked in and the tables that tiles read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dataflow.native.kernels.windows.bands import SLACK, Padding
from nodes.windows import Slide
from tensor_map.dtypes import INT32, Array

_BAND_ELEMENTS = 8 << 10  # of input and output together, which then stay in the nearest cache
_FEWEST_PIXELS = 96  # that share one reading of the weights
_LARGEST_OFFSET = np.iinfo(INT32).max


class Image(NamedTuple):
    """One image and the way of its windows. A signal is an image with one column."""

    rows: Slide
    columns: Slide
    channels: int
    is_planar: bool  # channels come first

    @property
    def pixel_size(self) -> int:
        return 1 if self.is_planar else self.channels

    @property
    def line(self) -> int:
        return self.columns.size * self.pixel_size


class Bands(NamedTuple):
    rows: int
    padding: Padding
    starts: Array  # of each window in a band
    terms: Array  # offsets in a window, by row, column and channel
    channel_step: int


def useful_taps(slide: Slide) -> range:
    """Leaves out the taps at either end that only ever fall in the padding."""
    last_start = (slide.outputs - 1) * slide.stride - slide.before
    first = min(max(-(last_start // slide.dilation), 0), slide.taps - 1)
    stop = min((slide.size - 1 + slide.before) // slide.dilation + 1, slide.taps)
    return range(first, max(stop, first + 1))


def image_of(slides: Sequence[Slide], channels: int, is_planar: bool) -> Image:
    """With only the useful taps, so a slide's `before` may be negative."""
    trimmed = [
        slide._replace(taps=len(taps), before=slide.before - taps.start * slide.dilation)
        for slide, taps in zip(slides, map(useful_taps, slides), strict=True)
    ]
    if all(s.taps == s.stride == 1 and s.before == 0 and s.outputs == s.size for s in trimmed):
        trimmed = [_pointwise(math.prod(slide.size for slide in trimmed))]
    return Image(trimmed[0], trimmed[1] if trimmed[1:] else _pointwise(1), channels, is_planar)


def plan_bands(image: Image, depth: int, filters: int, tile_pixels: int) -> Bands | None:
    """Each window reads `depth` channels. None where an offset would not fit its table."""
    rows, columns, pixel = image.rows, image.columns, image.pixel_size
    count = _rows_in_a_band(image, filters, tile_pixels)
    line, plane_size, padding = image.line, rows.size * image.line, Padding()
    planes = image.channels if image.is_planar else 1
    if not (rows.is_inside and columns.is_inside):
        left = min(max(columns.before, 0), columns.reach)
        skipped = max(-columns.before, 0)
        copied = max(min(columns.reach - left, columns.size - skipped), 0)
        parts = [n * pixel for n in (left, skipped, copied, columns.reach - left - copied)]
        line, span = columns.reach * pixel, rows._replace(outputs=1).reach
        plane_size = rows._replace(outputs=count).reach * line
        size = (planes * plane_size // SLACK + 2) * SLACK
        padding = Padding(size, planes, plane_size, rows.size, span, rows.before, *parts)
    if planes * plane_size > _LARGEST_OFFSET:
        return None
    channel_step = plane_size if image.is_planar else 1
    starts = _grid((count, rows.stride * line), (columns.outputs, columns.stride * pixel))
    taps = (rows.taps, rows.dilation * line), (columns.taps, columns.dilation * pixel)
    return Bands(count, padding, starts, _grid(*taps, (depth, channel_step)), channel_step)


def _rows_in_a_band(image: Image, filters: int, tile_pixels: int) -> int:
    rows, width = image.rows, image.columns.outputs
    elements = rows.stride * image.columns.size * image.channels + width * filters
    count = max(_BAND_ELEMENTS // elements, -(-_FEWEST_PIXELS // width))
    overlap = rows._replace(outputs=1).reach // rows.stride - 1  # rows that two bands both copy
    count = max(count, min(2 * overlap, 8 * _BAND_ELEMENTS // elements))
    if count * width < 32 * tile_pixels:  # whole tiles
        count += -count % (tile_pixels // math.gcd(tile_pixels, width))
    return rows.outputs if 3 * count >= 2 * rows.outputs else count


def _pointwise(size: int) -> Slide:
    return Slide(size, 1, 1, 1, 0, 0, size)


def _grid(*axes: tuple[int, int]) -> Array:
    """Every offset that the axes, each a count and a step, reach."""
    offsets = np.zeros(1, np.int64)
    for count, step in axes:
        if count > 1:
            offsets = np.add.outer(offsets, np.arange(count) * step).reshape(-1)
    return offsets.astype(INT32)
