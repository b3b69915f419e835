"""Walks images in bands of output rows that fit the cache, padding each band's input."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Argument
from dataflow.native.jit.compiler import legacy_kernel
from nodes.support.windows import Slide
from tensor_map.dtypes import INT32, INT64, Array, DType
from tensor_map.entries import Entry

_SLACK = 16  # elements after a padded band, which filling it may write over


class Image(NamedTuple):
    """The way of the windows over one image. A signal is an image with one column."""

    rows: Slide
    columns: Slide
    channels: int
    is_planar: bool  # channels come first


class Padding(NamedTuple):
    """How an image, which is `planes` of `height` lines, is copied to a band. In elements."""

    planes: Any = 0
    plane_size: Any = 0  # in the band
    height: Any = 0
    left: Any = 0
    skipped: Any = 0
    copied: Any = 0
    right: Any = 0


class Band(NamedTuple):
    image: Value
    row: Value
    rows: Value
    x: Pointer  # where the first window starts


class Bands:
    """A plan for `each_band`, with the offsets of windows and of their terms inside a band."""

    def __init__(self, image: Image, count: int) -> None:
        """Each band has `count` rows of windows."""
        self.image, self.count = image, count
        rows, columns = image.rows, image.columns
        planes, self.pixel = (image.channels, 1) if image.is_planar else (1, image.channels)
        self.line = columns.size * self.pixel
        plane_size, self.padding = rows.size * self.line, Padding()
        if not (rows.is_inside and columns.is_inside):
            left, skipped = min(max(columns.before, 0), columns.reach), max(-columns.before, 0)
            copied = max(min(columns.reach - left, columns.size - skipped), 0)
            parts = [n * self.pixel for n in (left, skipped, copied, columns.reach - left - copied)]
            self.line = columns.reach * self.pixel
            plane_size = rows._replace(outputs=count).reach * self.line
            self.padding = Padding(planes, plane_size, rows.size, *parts)
        self.size = planes * plane_size
        self.channel_step = plane_size if image.is_planar else 1

    @property
    def fits_tables(self) -> bool:
        return self.size <= np.iinfo(INT32).max

    def starts(self) -> Array:
        rows, columns = self.image.rows, self.image.columns
        across = (columns.outputs, columns.stride * self.pixel)
        return offsets((self.count, rows.stride * self.line), across)

    def terms(self, channels: int) -> Array:
        """By row, column and channel."""
        rows, columns = self.image.rows, self.image.columns
        taps = (rows.taps, rows.dilation * self.line), (columns.taps, columns.dilation * self.pixel)
        return offsets(*taps, (channels, self.channel_step))

    def arguments(self, context: LoweringContext, x: Entry) -> tuple[Argument, ...]:
        rows, images, each = self.image.rows, x.shape[0], (self.size // _SLACK + 2) * _SLACK
        pad, copies = pad_band(x.dtype), None
        if self.padding.planes:
            copies = context.scratch((context.threads, each), x.dtype)
        sizes = (images, x.size // images, self.image.columns.size * self.pixel, rows.outputs)
        way = (self.count, rows.stride, rows._replace(outputs=1).reach, rows.before)
        return (x, copies, each, *sizes, *way, pad.address, np.array(self.padding, INT64))


def offsets(*axes: tuple[int, int]) -> Array:
    """Every offset that the axes, each a count and a step, reach."""
    reached = np.zeros(1, INT64)
    for count, step in axes:
        if count > 1:
            reached = np.add.outer(reached, np.arange(count) * step).reshape(-1)
    return reached.astype(INT32)


@contextmanager
def each_band(k: Builder, dtype: DType) -> Iterator[Band]:
    """A loop over this thread's bands. It takes the arguments that `Bands.arguments` gives."""
    x, copies = k.pointers(dtype, 2)
    each, images, image_size, line, height, count, stride, span, above, pad, padding = k.integers(
        11
    )
    first, stop = k.share(images * height)
    position = k.variable(first)
    with k.while_(lambda: position.value < stop):
        image, row = position.value // height, position.value % height
        rows = (stop - position.value).at_most(height - row).at_most(count)
        source, top = x + image * image_size, row * stride - above
        start = k.variable((source + top * line).address)
        with k.when(copies.address != 0):
            start.value = (copies + k.part * each).address
            k.legacy_call(pad, source, start.value, padding, line, top, (rows - 1) * stride + span)
        yield Band(image, row, rows, Pointer.at(start.value, dtype))
        position.value += rows


@legacy_kernel
def pad_band(k: Builder, dtype: DType) -> None:
    (image, band), words, (line, top, lines) = k.pointers(dtype, 2), k.pointer(INT64), k.integers(3)
    padding = Padding(*(words[index] for index in range(len(Padding._fields))))
    lanes = k.target.lanes(dtype)
    above = (-top).at_least(0).at_most(lines)
    inside = (padding.height - top).at_least(above).at_most(lines) - above
    width = padding.left + padding.copied + padding.right
    is_one_run = (width == line) & (padding.copied == line)
    runs, run = is_one_run.where(1, inside), is_one_run.where(inside * line, padding.copied)
    written = k.variable(0)

    def put_zeros(stop: Value) -> None:
        with k.loop(written.value, stop, lanes) as start:  # what is too much is written over next
            (band + start).store(k.constant(0, dtype, lanes))

    with k.loop(padding.planes) as plane, k.loop(runs) as index:
        start = plane * padding.plane_size + (above + index) * width + padding.left
        put_zeros(start)
        read = image + ((plane * padding.height + top + above + index) * line + padding.skipped)
        _copy(k, read, band + start, run)
        written.value = start + run
    put_zeros(padding.planes * padding.plane_size)


def _copy(k: Builder, source: Pointer, target: Pointer, count: Value) -> None:
    lanes = 2 * k.target.lanes(source.dtype)
    for is_long in k.either(count >= lanes):
        with k.loop(0, count - lanes if is_long else count, lanes if is_long else 1) as start:
            (target + start).store((source + start).load(lanes if is_long else 1))
        if is_long:
            (target + (count - lanes)).store((source + (count - lanes)).load(lanes))
