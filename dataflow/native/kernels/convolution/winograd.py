"""Convolution by Winograd's method: for a 3x3 filter, 36 products give 16 outputs, and not 144.

Each patch of the input is transformed, each of its places is a pointwise convolution, and the
results are transformed back. Rounding errors are a few times the definition's, but follow the whole
patch and not an output's own window. `mending` finds the outputs that this harms, and redoes them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import Code, In, Int, MaybeIn, Out, Record
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across, any_lane
from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.convolution.bands import Bands, Walk, each_block
from dataflow.native.kernels.convolution.direct import Layer, convolve
from dataflow.native.kernels.convolution.epilogues import Finish, Region, Remainder
from dataflow.native.kernels.convolution.geometry import Volume, lanes_for, overlapping
from dataflow.native.kernels.convolution.mending import (
    PlainWeights,
    Spot,
    Windows,
    in_doubt,
    largest_magnitude,
    mend_outputs,
)
from dataflow.native.kernels.convolution.tiles import Filters, Grid, Tiling, moved
from dataflow.native.kernels.convolution.toom_cook import Transform
from dataflow.native.kernels.variants import words_for
from nodes.support.windows import Slide
from tensor_map.dimensions import ceiling_divide
from tensor_map.dtypes import INT32, Array, DType
from tensor_map.slabs import zeros_for_weights

Transforms: TypeAlias = tuple[Transform, Transform]  # along rows and along columns

_FEWEST_CHANNELS = 16
_MOST_DILATION = 32
_SHORT_SIGNAL = 8  # outputs, up to which reading the larger weights costs more than is saved
_FEWEST_PATCHES = 8  # for the same reason
_MOST_GROWTH = 256 << 10  # of the weights of a signal that may be short, in elements
_COST_OF_A_PLACE = 10  # in multiply-adds, to transform a vector and pass it through the cache
_PATCHES_IN_A_ROW = 16  # of a block, at most
_WORTHWHILE = 0.8  # of the definition's cost


class Patches(Record):
    """A block of `rows` by `columns` outputs. Its patches lie `step` apart in scratch space, each
    as [vectors of channels, places, lanes]."""

    rows: Int
    columns: Int
    row_dilation: Int
    column_dilation: Int
    line: Int
    channels: Int
    step: Int


@kernel
def convolve_patches(
    k: Builder,
    walk: Walk,
    filters: Filters,
    plain_weights: In,
    filter_peaks: In,
    bias: MaybeIn,
    out: Out,
    scratch: Out,
    input_peaks: Out,
    most: Int,
    input_step: Int,
    product_step: Int,
    spread: Code,
    collect: Code,
    finish: Finish,
    remainder: Remainder,
    *,
    dtype: DType,
) -> None:
    """A block has at `most` so many patches. Each thread has scratch space for their transformed
    inputs and their products, and `input_peaks` for the largest input of each."""
    shape, null = walk.shape, Pointer.at(k.constant(0), dtype)
    inputs = scratch + k.part * most * (input_step + product_step)
    products, width = inputs + most * input_step, shape.columns.outputs
    peaks = input_peaks + k.part * most
    with each_block(k, walk, [finish.addend, out]) as block:

        def patches(line: Value, channels: Value, step: Value) -> Patches:
            sizes = {"rows": block.rows, "columns": block.columns, "channels": channels}
            dilations = {"row_dilation": shape.rows.dilation}
            dilations["column_dilation"] = shape.columns.dilation
            return Patches(**sizes, **dilations, line=line, step=step)

        words = words_for(
            k,
            spread_patches,
            x=block.x,
            places=inputs,
            peaks=peaks,
            patches=patches(block.line, shape.channels, input_step),
            dtype=dtype,
        )
        count = k.call_address(spread, words, 0, 1)
        steps = {"x_row": input_step, "x_column": 0, "out_row": product_step, "out_column": 0}
        grid = Grid(rows=count, columns=1, row_phases=1, column_phases=1, **steps)
        nothing = Finish(addend=None, low=-math.inf, high=math.inf)
        filters.multiply(k, inputs, null, products, grid, block.filters, nothing, block.wishes)
        pixel = (block.plane * shape.rows.outputs + block.row) * width + block.column
        words = words_for(
            k,
            collect_patches,
            places=products,
            peaks=peaks,
            windows=Windows(
                x=block.x,
                line=block.line,
                channels=shape.channels,
                row_taps=shape.rows.taps,
                column_taps=shape.columns.taps,
                weights=plain_weights,
                peaks=filter_peaks,
            ),
            bias=bias,
            out=out,
            corner=pixel * walk.filters,
            patches=patches(width * walk.filters, walk.filters, product_step),
            first=block.filters.first,
            stop=block.filters.stop,
            finish=finish,
            dtype=dtype,
        )
        k.call_address(collect, words, 0, 1)
        remainder.apply(k, out, Region.of(pixel, block.rows, block.columns, width, block.filters))


@kernel
def spread_patches(
    k: Builder,
    x: In,
    places: Out,
    peaks: Out,
    patches: Patches,
    *,
    dtype: DType,
    lanes: int,
    transforms: Transforms,
) -> None:
    """Transforms the patches of a band. It returns their number, so only a kernel may call it."""
    down, along = transforms
    area, count = down.places * along.places, k.variable(0)
    row_step, column_step = _steps(patches)
    with _each_patch(k, patches, transforms) as (row, column):
        corner = x + (row * patches.line + column * patches.channels)
        peak = k.variable(k.constant(0, dtype, lanes))
        with k.loop(0, patches.channels, lanes) as channel:
            source = corner + channel.at_most(patches.channels - lanes)
            lines = [source.apart(row_step * i) for i in range(down.places)]
            square = [
                [(line + column_step * j).load(lanes) for j in range(along.places)]
                for line in lines
            ]
            for line in square:
                peak.value = peak.value.at_least(largest_magnitude(line))
            written = places.apart(count.value * patches.step) + channel * area
            for place, value in enumerate(_both_ways(down.of_inputs, along.of_inputs, square)):
                (written + place * lanes).store(value)
        peaks[count.value] = across(peak.value, Value.at_least)
        count.value += 1
    k.return_(count.value)


@kernel
def collect_patches(
    k: Builder,
    places: In,
    peaks: In,
    windows: Windows,
    bias: MaybeIn,
    out: Out,
    corner: Int,
    patches: Patches,
    first: Int,
    stop: Int,
    finish: Finish,
    *,
    dtype: DType,
    lanes: int,
    transforms: Transforms,
) -> None:
    """Transforms the products of filters `first` to `stop` into a block that starts at `corner`."""
    down, along = transforms
    area, number, doubts = down.places * along.places, k.variable(0), k.local(INT32, lanes)
    with _each_patch(k, patches, transforms) as (row, column):
        dilations = {name: getattr(patches, name) for name in ("row_dilation", "column_dilation")}
        spot = Spot(row=row, column=column, columns=along.outputs, **dilations)
        bits_inside = _bits_inside(row, column, patches, transforms)
        # Past an edge, an output goes to the last place inside, and is then written over.
        rows = _inside(row, down.outputs, patches.row_dilation, patches.rows)
        columns = _inside(column, along.outputs, patches.column_dilation, patches.columns)
        rows = [corner + one * patches.line for one in rows]
        columns = [one * patches.channels for one in columns]
        with k.loop(first, stop, lanes) as start:
            read = places.apart(number.value * patches.step) + start * area
            square = [
                [(read + (i * along.places + j) * lanes).load(lanes) for j in range(along.places)]
                for i in range(down.places)
            ]
            channel, shift = start.at_most(stop - lanes), k.variable(k.constant(0, dtype, lanes))
            with k.when(bias.address != 0):
                shift.value = (bias + channel).load(lanes)
            outputs = _both_ways(down.to_outputs, along.to_outputs, square)
            peak = peaks[number.value] * (windows.peaks + channel).load(lanes)
            bits = in_doubt(k, outputs, peak, shift.value) & bits_inside
            sums = [k.variable(output + shift.value) for output in outputs]
            offsets = [line + channel + pixel for line in rows for pixel in columns]
            finish.apply(k, sums, offsets)
            for total, offset in reversed(list(zip(sums, offsets, strict=True))):
                (out + offset).store(total.value)
            with k.when(any_lane(bits != 0)):
                doubts.store(bits)
                k.call(
                    mend_outputs,
                    doubts=doubts,
                    first=channel,
                    count=lanes,
                    spot=spot,
                    windows=windows,
                    bias=bias,
                    out=out,
                    corner=corner,
                    out_line=patches.line,
                    filters=patches.channels,
                    finish=finish,
                    dtype=dtype,
                )
        number.value += 1


def _steps(patches: Patches) -> tuple[Value, Value]:
    return patches.row_dilation * patches.line, patches.column_dilation * patches.channels


@contextmanager
def _each_patch(
    k: Builder, patches: Patches, transforms: Transforms
) -> Iterator[tuple[Value, Value]]:
    """The first output of each. Under a dilation, as many patches as that are interleaved."""

    @contextmanager
    def starts(count: Value, outputs: int, dilation: Value) -> Iterator[Value]:
        with k.loop(0, count, dilation * outputs) as first:
            stop = (first + dilation).at_most(count)
            with k.loop(first, stop) as start:
                yield start

    with (
        starts(patches.rows, transforms[0].outputs, patches.row_dilation) as row,
        starts(patches.columns, transforms[1].outputs, patches.column_dilation) as column,
    ):
        yield row, column


def _inside(first: Value, count: int, step: Value, stop: Value) -> list[Value]:
    positions = [first]
    for _ in range(count - 1):
        following = positions[-1] + step
        positions.append((following < stop).where(following, positions[-1]))
    return positions


def _bits_inside(row: Value, column: Value, patches: Patches, transforms: Transforms) -> Value:
    """A bit for each output of a patch, row by row, which is set if it lies inside the block."""
    down, along = transforms
    in_a_row = sum(
        (column + j * patches.column_dilation < patches.columns).where(1 << j, 0)
        for j in range(along.outputs)
    )
    rows = [
        (row + i * patches.row_dilation < patches.rows).where(
            in_a_row * (1 << i * along.outputs), 0
        )
        for i in range(down.outputs)
    ]
    return sum(rows[1:], rows[0]).astype(INT32)


def _both_ways(
    down: Callable[[Sequence[Value]], list[Value]],
    along: Callable[[Sequence[Value]], list[Value]],
    square: list[list[Value]],
) -> list[Value]:
    rows = [along(row) for row in square]
    columns = [down(column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


def winograd_call(context: LoweringContext, layer: Layer) -> Call | None:
    """None where the definition costs less."""
    (filters, channels), dtype, volume = layer.weights.shape[:2], layer.out.dtype, layer.volume
    transforms = _choose(layer)
    if transforms is None or _is_masked(context, layer.weights):
        return None
    lanes, tiling = lanes_for(channels, dtype), Tiling(filters, dtype, channels)
    spread = spread_patches.compiled(dtype=dtype, lanes=lanes, transforms=transforms)
    collect = collect_patches.compiled(dtype=dtype, lanes=tiling.lanes, transforms=transforms)
    if _is_a_signal_that_varies(volume):
        if volume.rows.outputs <= _SHORT_SIGNAL:
            convolve_patches.compile_ahead(dtype=dtype)
            return None
        convolve.compile_ahead(dtype=dtype)
    down, along = transforms
    area, outputs = down.places * along.places, down.outputs * along.outputs
    units = down.outputs * volume.rows.dilation, along.outputs * volume.columns.dilation
    wanted = _patches_in_a_block(area * filters * channels)
    bands = Bands(volume, channels, wanted * outputs, _PATCHES_IN_A_ROW * along.outputs, units)
    if bands.is_too_large:
        return None

    def pack() -> tuple[Array, PlainWeights]:
        both = np.kron(down.of_filter(), along.of_filter()).astype(dtype)
        by_tap, size = layer.weights.reshape(filters, channels, -1).T, tiling.size(channels)
        panels = tiling.pack(by_tap, np.empty((len(by_tap), size), dtype))
        packed = zeros_for_weights(context.weights, (area, size), dtype)
        np.matmul(both, panels, out=packed)
        return packed, PlainWeights.of(layer.weights, context.weights)

    packed, plain = context.weights.derived(layer.weights, ("winograd", transforms), pack)
    starts = overlapping(channels, lanes)
    vectors = np.arange(channels) // lanes
    terms = vectors * area * lanes + np.arange(channels) - np.array(starts)[vectors]
    panels = tiling.table(channels, area * tiling.lanes)
    panels = moved(panels, area, x=lanes, out=tiling.lanes, weights=packed.shape[1])
    # An odd number of vectors keeps the patches out of each other's cache sets.
    input_step = (len(starts) * area | 1) * lanes
    product_step = (len(tiling.starts) * area | 1) * tiling.lanes
    most, unit = bands.rows * bands.columns // outputs, tiling.unit
    return convolve_patches(
        walk=bands.walk(context, layer.sources, layer.images, True, filters, unit, 2 * filters),
        filters=tiling.arguments(packed, terms, panels),
        plain_weights=plain.weights,
        filter_peaks=plain.peaks,
        bias=layer.bias,
        out=layer.out,
        scratch=context.scratch((context.threads, most, input_step + product_step), dtype),
        input_peaks=context.scratch((context.threads, most), dtype),
        most=most,
        input_step=input_step,
        product_step=product_step,
        spread=spread,
        collect=collect,
        finish=layer.epilogue.finish,
        remainder=layer.epilogue.remainder,
        dtype=dtype,
        work=layer.out.size * (channels * area // outputs) + layer.epilogue.work,
    )


def _choose(layer: Layer) -> Transforms | None:
    """A size that can vary is taken to be large."""
    (filters, channels), (slices, rows, columns, varies) = layer.weights.shape[:2], layer.volume
    if layer.groups > 1 or slices.taps > 1 or min(filters, channels) < _FEWEST_CHANNELS:
        return None
    if any(one.stride > 1 or one.dilation > _MOST_DILATION for one in (rows, columns)):
        return None
    most_taps = max(rows.taps, columns.taps)
    # Errors multiply across the axes, so a filter along both has fewer places along each.
    most_places = 8 if min(rows.taps, columns.taps) == 1 and most_taps > 3 else 6
    for places in range(most_places, max(most_taps, 3), -2):
        down, along = (Transform(places if s.taps > 1 else 1, s.taps) for s in (rows, columns))
        (high, tall), (wide, broad) = map(_cover, (rows, columns), (down, along), varies[1:])
        each = filters * channels + _COST_OF_A_PLACE * (filters + channels)
        cost = high * wide * down.places * along.places * each
        is_cheaper = cost < _WORTHWHILE * tall * broad * math.prod(layer.weights.shape)
        growth = (down.places * along.places - rows.taps * columns.taps) * filters * channels
        is_small = growth <= _MOST_GROWTH or not _is_a_signal_that_varies(layer.volume)
        if is_cheaper and is_small and high * wide >= _FEWEST_PATCHES:
            return down, along
    return None


def _is_masked(context: LoweringContext, weights: Array) -> bool:
    """Whether a filter ignores some taps, as a causal one does. Not even rounding may show them."""

    def find() -> bool:
        reads = weights.any(axis=1).reshape(len(weights), -1)
        return bool((reads.any(axis=1) & ~reads.all(axis=1)).any())

    return context.weights.derived(weights, "is masked", find)


def _is_a_signal_that_varies(volume: Volume) -> bool:
    """Unlike an image, it may well be short."""
    return volume.is_still(2) and volume.varies[1]


def _cover(slide: Slide, transform: Transform, varies: bool) -> tuple[int, int]:
    """The patches along an axis, and the outputs that they cover."""
    unit = transform.outputs * slide.dilation
    outputs = _FEWEST_PATCHES * unit if varies else int(slide.outputs)
    return ceiling_divide(outputs, unit) * slide.dilation, outputs


def _patches_in_a_block(weights: int) -> int:
    """Every block reads all the weights, so larger ones call for more patches in each."""
    return 16 if weights < 160 << 10 else 32 if weights < 600 << 10 else 64
