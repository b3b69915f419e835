"""Walks the output in blocks that fit the cache. A block's band is the input that it reads.

A band is copied, with its padding, to scratch space whose lines and planes have fixed lengths. So
a term's place in a window does not depend on the size of the image. That copy also joins the parts
of an input that has several.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from typing import NamedTuple

from dataflow.native.codegen.builder import Builder, Span
from dataflow.native.codegen.parameters import Int, MaybeIn, Out, Record
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import LoweringContext
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.convolution.fetching import Prefetches
from dataflow.native.kernels.convolution.geometry import Sliding, Volume
from dataflow.native.kernels.convolution.pooled_blocks import BlockPlace, PooledImages, pool_block
from dataflow.native.kernels.tiling.runs import cover
from dataflow.native.kernels.variants import words_for
from nodes.support.windows import Slide
from tensor_map.dtypes import DType
from tensor_map.sizes.dimensions import ceiling_divide, round_up

_LARGEST_BAND = 1 << 28  # elements; terms have 32 bits
_ALIGNMENT = 16  # elements


class InputChannels(Record):
    """Some of the input's channels: the first `channels` of each pixel, `pixel_step` apart."""

    x: MaybeIn
    channels: Int
    pixel_step: Int


class Sources(Record):
    """Those that an input does not need have no channels."""

    first: InputChannels
    second: InputChannels
    third: InputChannels
    fourth: InputChannels


class Shape(Record):
    """Of the input, and of a band in scratch space. `line` and `plane` count elements."""

    slices: Sliding
    rows: Sliding
    columns: Sliding
    channels: Int
    line: Int
    plane: Int


class Walk(Record):
    """Blocks start at multiples of the units, and a band reaches to the end of its last unit.

    Threads share the filters, `filter_unit` at a time, if there are under `few_pixels`. Each window
    gives `row_phases` by `column_phases` pixels of the output. If that is `pooled`, the kernel's
    `out` is only scratch space, with a block for each thread.
    """

    sources: Sources
    shape: Shape
    bands: Out
    band_size: Int
    may_read_in_place: Int
    images: Int
    block_rows: Int
    block_columns: Int
    row_unit: Int
    column_unit: Int
    filters: Int
    filter_unit: Int
    few_pixels: Int
    out_height: Int
    out_width: Int
    row_phases: Int
    column_phases: Int
    pooled: PooledImages


class Block(NamedTuple):
    pixel: Value  # its first in `out`, whose lines have `width` pixels
    width: Value
    row: Value
    rows: Value
    column: Value
    columns: Value
    filters: Span
    x: Pointer  # where the first window starts
    line: Value
    prefetches: Prefetches


class Bands:
    """The plan of a walk, for blocks of about so many `pixels`, and at most so many `columns`."""

    def __init__(
        self,
        volume: Volume,
        channels: int,
        pixels: int,
        columns: int,
        units: tuple[int, int] = (1, 1),
    ) -> None:
        self.volume, self.channels, self.units = volume, channels, units
        self.columns = _extent(volume.columns, volume.varies[2], columns, units[1])
        self.rows = _extent(volume.rows, volume.varies[1], pixels // self.columns, units[0])
        self.line = volume.columns._replace(outputs=self.columns).reach * channels
        if not volume.varies[2] and volume.columns.is_inside and units[1] == 1:
            whole = int(volume.columns.size) * channels  # so that the input itself can be read
            self.line = whole if self.columns == volume.columns.outputs else self.line
        self.plane = volume.rows._replace(outputs=self.rows).reach * self.line
        self.size = volume.slices.taps * self.plane

    @property
    def is_too_large(self) -> bool:
        return self.size > _LARGEST_BAND

    def has_the_inputs_lines(self) -> bool:
        columns = self.volume.columns
        return not self.volume.varies[2] and self.line == columns.size * self.channels

    def walk(
        self,
        context: LoweringContext,
        sources: Sequence[InputChannels],
        images: int,
        takes_any_line: bool,
        filters: int,
        filter_unit: int,
        few_pixels: int,
        pooled: PooledImages,
        spread: Sequence[Slide] = (),
    ) -> Walk:
        """`takes_any_line` says that the kernel needs no band's line to be `self.line` long.

        A transposed convolution gives its own slides, along the output, as `spread`.
        """
        down, along = spread or (Slide.pointwise(one.outputs) for one in self.volume.slides[1:])
        slices, rows, columns = map(Sliding.of, self.volume.slides)
        first, size = sources[0], round_up(self.size, _ALIGNMENT)
        is_whole = len(sources) == 1 and first.channels == first.pixel_step
        fits = self.volume.slices.taps == 1 and (takes_any_line or self.has_the_inputs_lines())
        nothing = InputChannels(x=None, channels=0, pixel_step=0)
        names, padded = Sources.__annotations__, chain(sources, repeat(nothing))
        return Walk(
            sources=Sources(**dict(zip(names, padded, strict=False))),
            shape=Shape(
                slices=slices,
                rows=rows,
                columns=columns,
                channels=self.channels,
                line=self.line,
                plane=self.plane,
            ),
            bands=context.scratch((context.threads, size), first.x.dtype),
            band_size=size,
            may_read_in_place=int(bool(is_whole) and fits),
            images=images,
            block_rows=self.rows,
            block_columns=self.columns,
            row_unit=self.units[0],
            column_unit=self.units[1],
            filters=filters,
            filter_unit=filter_unit,
            few_pixels=few_pixels,
            out_height=down.size,
            out_width=along.size,
            row_phases=down.stride,
            column_phases=along.stride,
            pooled=pooled,
        )


def _extent(slide: Slide, varies: bool, wanted: int, unit: int) -> int:
    """A block's outputs along one axis: enough that most of its band is its own."""
    shared = (slide.taps - 1) * slide.dilation // slide.stride
    extent = round_up(max(wanted, shared, 1), unit)
    if varies:
        return extent
    outputs = int(slide.outputs)
    return round_up(ceiling_divide(outputs, max(round(outputs / extent), 1)), unit)


@contextmanager
def each_block(k: Builder, walk: Walk, out: Pointer, addend: Pointer) -> Iterator[Block]:
    """A loop over this thread's blocks. The `addend` is laid out like `out`."""
    is_pooled = walk.pooled.code != 0
    outputs = [addend, Pointer.at(is_pooled.where(0, out.address), out.dtype)]
    shape, height, width = walk.shape, walk.shape.rows.outputs, walk.shape.columns.outputs
    planes, units = walk.images * shape.slices.outputs, ceiling_divide(height, walk.row_unit)
    panels = (walk.filters // walk.filter_unit).at_least(1)
    has_few_pixels = (planes * height * width < walk.few_pixels) | (planes * units < k.parts)
    by_rows = ~has_few_pixels | (panels < k.parts)
    some_units, (first, stop) = k.share_matrix(planes * units, panels, by_rows)
    last = (stop == panels).where(walk.filters, stop * walk.filter_unit)
    filters, position = Span(first * walk.filter_unit, last), k.variable(some_units.first)
    prefetches = Prefetches(k)
    elements = planes * height * width * (shape.channels + walk.filters)
    is_far = by_rows & (elements * walk.bands.dtype.itemsize > k.target.near_bytes)
    with k.while_(lambda: position.value < some_units.stop):
        plane, row = position.value // units, position.value % units * walk.row_unit
        rows = ((some_units.stop - position.value) * walk.row_unit).at_most(walk.block_rows)
        rows = rows.at_most(height - row)
        position.value += ceiling_divide(rows, walk.row_unit)
        with k.loop(0, width, walk.block_columns) as column:
            columns = (width - column).at_most(walk.block_columns)
            down = _reached(shape.rows, row, round_up(rows, walk.row_unit))
            along = _reached(shape.columns, column, round_up(columns, walk.column_unit))
            band = _band(k, walk, plane, down, along)
            prefetches.clear()
            with k.when(is_far):
                ends_rows = column + columns == width
                next_row, next_column = (
                    ends_rows.where(row + rows, row),
                    ends_rows.where(0, column + columns),
                )
                _prefetch_block(walk, prefetches, outputs, plane, next_row, next_column)
            line = plane * walk.out_height + row * walk.row_phases
            pixel = is_pooled.where(
                k.seat * walk.block_rows * walk.block_columns,
                line * walk.out_width + column * walk.column_phases,
            )
            out_width = is_pooled.where(walk.block_columns, walk.out_width)
            yield Block(pixel, out_width, row, rows, column, columns, filters, *band, prefetches)
            with k.when(is_pooled):
                place = BlockPlace(
                    image=plane,
                    row=row,
                    rows=rows,
                    column=column,
                    columns=columns,
                    first_filter=filters.first,
                    stop_filter=filters.stop,
                )
                words = words_for(
                    k,
                    pool_block,
                    block=out + pixel * walk.filters,
                    width=out_width,
                    filters=walk.filters,
                    place=place,
                    pooled=walk.pooled,
                    dtype=out.dtype,
                )
                k.call_address(walk.pooled.code, words, 0, 1)


def _prefetch_block(
    walk: Walk,
    prefetches: Prefetches,
    outputs: Sequence[Pointer],
    plane: Value,
    row: Value,
    column: Value,
) -> None:
    """The outputs come last, and so are fetched first."""
    shape = walk.shape
    rows = (shape.rows.outputs - row).at_most(walk.block_rows)
    columns = (shape.columns.outputs - column).at_most(walk.block_columns)
    down, along = _reached(shape.rows, row, rows), _reached(shape.columns, column, columns)
    slices, height, width = shape.slices, shape.rows.size, shape.columns.size
    front = _front(slices, plane)
    pixel = (
        (plane // slices.outputs * slices.size + front) * height + down.first
    ) * width + along.first
    lines, pixels = down.stop - down.first, (along.stop - along.first).at_most(width)
    # Of a volume, whole lines are fetched, as one run for each slice.
    is_flat = slices.taps == 1
    runs, run = is_flat.where(lines, slices.taps), is_flat.where(pixels, lines * width)
    runs = (is_flat | (column == 0)).where(runs, 0)
    apart = is_flat.where(width, slices.dilation * height * width)
    for source in vars(walk.sources).values():
        step = source.pixel_step
        prefetches.add(source.x, pixel * step, runs, run * step, apart * step)
    line, pixel_step = walk.out_width * walk.filters, walk.column_phases * walk.filters
    offset = (plane * walk.out_height + row * walk.row_phases) * line + column * pixel_step
    for out in outputs:
        prefetches.add(out, offset, rows * walk.row_phases, columns * pixel_step, line)


def _front(slices: Sliding, plane: Value) -> Value:
    return plane % slices.outputs * slices.stride - slices.before


def _reached(sliding: Sliding, first: Value, count: Value) -> Span:
    start = first * sliding.stride - sliding.before
    return Span(
        start, start + (count - 1) * sliding.stride + (sliding.taps - 1) * sliding.dilation + 1
    )


def _band(k: Builder, walk: Walk, plane: Value, down: Span, along: Span) -> tuple[Pointer, Value]:
    """Where it starts, in the input or in a copy, and the length of its lines."""
    shape, dtype = walk.shape, walk.bands.dtype
    slices, height, width = shape.slices, shape.rows.size, shape.columns.size
    image, front = plane // slices.outputs, _front(slices, plane)
    pixel = ((image * slices.size + front) * height + down.first) * width + along.first
    start = k.variable((walk.sources.first.x + pixel * shape.channels).address)
    line = k.variable(width * shape.channels)
    is_outside = walk.may_read_in_place == 0
    for span, size in ((Span(front, front + 1), slices.size), (down, height), (along, width)):
        is_outside |= (span.first < 0) | (span.stop > size)
    with k.when(is_outside):
        band = walk.bands + k.seat * walk.band_size
        start.value, line.value = band.address, shape.line
        corner = {"image": image, "front": front, "top": down.first, "left": along.first}
        sizes = {"lines": down.stop - down.first, "pixels": along.stop - along.first}
        k.call(
            fill_band, sources=walk.sources, band=band, shape=shape, **corner, **sizes, dtype=dtype
        )
    return Pointer.at(start.value, dtype), line.value


@kernel
def fill_band(
    k: Builder,
    sources: Sources,
    band: Out,
    shape: Shape,
    image: Int,
    front: Int,
    top: Int,
    left: Int,
    lines: Int,
    pixels: Int,
    *,
    dtype: DType,
) -> None:
    """band[tap, line, pixel] = input[image, front + tap * dilation, top + line, left + pixel],
    or zero outside the input."""
    slices, height, width = shape.slices, shape.rows.size, shape.columns.size
    described = k.as_words([word for one in vars(sources).values() for word in vars(one).values()])
    fields = len(InputChannels.__annotations__)
    # Whole lines that follow one another, as a signal's do, are taken as one.
    is_one_line = (left == 0) & (pixels == width) & (shape.line == width * shape.channels)
    left, pixels = is_one_line.where(top * width, left), is_one_line.where(lines * width, pixels)
    top, lines = is_one_line.where(0, top), is_one_line.where(1, lines)
    height, width = is_one_line.where(1, height), is_one_line.where(height * width, width)
    first = (-left).at_least(0).at_most(pixels)
    stop = (width - left).at_least(first).at_most(pixels)
    with k.loop(slices.taps) as tap, k.loop(lines) as line:
        depth, row = front + tap * slices.dilation, top + line
        is_inside = (depth >= 0) & (depth < slices.size) & (row >= 0) & (row < height)
        count = is_inside.where(stop - first, 0)
        target = band + (tap * shape.plane + line * shape.line)
        with k.when(count < pixels), k.loop(2) as side:
            start = (side == 0).where(0, first + count)
            end = (side == 0).where(first, pixels)
            _copy(k, None, target + start * shape.channels, (end - start) * shape.channels)
        pixel = ((image * slices.size + depth) * height + row) * width + left + first
        channel, number = k.variable(0), k.variable(0)
        with k.while_(lambda: (channel.value < shape.channels) & (count > 0)):
            address, channels, step = (described[number.value * fields + i] for i in range(fields))
            source = Pointer.at(address, dtype) + pixel * step
            written = target + (first * shape.channels + channel.value)
            is_one_run = (channels == shape.channels) & (channels == step)
            run = is_one_run.where(count * channels, channels)
            with k.loop(is_one_run.where(1, count)) as index:
                _copy(k, source + index * step, written + index * shape.channels, run)
            channel.value += channels
            number.value += 1


def _copy(k: Builder, source: Pointer | None, target: Pointer, count: Value) -> None:
    """No source stands for zeros."""

    def move(start: Value, lanes: int) -> None:
        zeros = k.constant(0, target.dtype, lanes)
        (target + start).store(zeros if source is None else (source + start).load(lanes))

    cover(k, count, k.target.lanes(target.dtype), move)
