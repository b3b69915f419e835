"""Convolution by Winograd's method: for a 3x3 filter, 36 products give 16 outputs, and not 144.

Each patch of the input is transformed, each of its places is a pointwise convolution, and the
results are transformed back. Rounding errors are a few times the definition's, but follow the whole
patch and not an output's own window. `mending` finds the outputs that this harms, and redoes them.
"""

from __future__ import annotations

import math

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import Code, In, Int, MaybeIn, Out
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import divisible_kernel
from dataflow.native.kernels.convolution.bands import Bands, Walk, each_block
from dataflow.native.kernels.convolution.direct import Layer, convolve
from dataflow.native.kernels.convolution.geometry import Volume, lanes_for, overlapping_runs
from dataflow.native.kernels.convolution.mending import DirectWindows, PlainWeights
from dataflow.native.kernels.convolution.patches import (
    Patches,
    Transforms,
    collect_patches,
    spread_patches,
)
from dataflow.native.kernels.convolution.tiles import Filters, Grid, Tiling, moved
from dataflow.native.kernels.convolution.toom_cook import Transform
from dataflow.native.kernels.tiling.epilogues import Remainder
from dataflow.native.kernels.tiling.finish import NO_FINISH, Finish
from dataflow.native.kernels.variants import words_for
from nodes.support.windows import Slide
from tensor_map.dtypes import Array, DType
from tensor_map.memory.slabs import zeros_for_weights
from tensor_map.sizes.dimensions import ceiling_divide

_FEWEST_CHANNELS = 16
_MOST_DILATION = 32
_SHORT_SIGNAL = 8  # outputs, up to which reading the larger weights costs more than is saved
_FEWEST_PATCHES = 8  # for the same reason
_MOST_GROWTH = 256 << 10  # of the weights of a signal that may be short, in elements
_COST_OF_A_PLACE = 10  # in multiply-adds, to transform a vector and pass it through the cache
_PATCHES_IN_A_ROW = 16  # of a block, at most
_WORTHWHILE = 0.8  # of the definition's cost


@divisible_kernel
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
    inputs = scratch + k.seat * most * (input_step + product_step)
    products, peaks = inputs + most * input_step, input_peaks + k.seat * most
    with each_block(k, walk, out, finish.addend) as block:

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
        filters.multiply(
            k, inputs, null, products, grid, block.filters, NO_FINISH, block.prefetches
        )
        pixel, width = block.pixel, block.width
        words = words_for(
            k,
            collect_patches,
            places=products,
            peaks=peaks,
            windows=DirectWindows(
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
        remainder.apply_to_pixels(k, pixel, block.rows, block.columns, width, block.filters)


def winograd_call(context: LoweringContext, layer: Layer) -> Call | None:
    """None where the definition costs less."""
    (filters, channels), dtype, volume = layer.weights.shape[:2], layer.out.dtype, layer.volume
    transforms = _choose(layer)
    if transforms is None or _needs_the_definition(context, layer.weights):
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
    units = layer.units(
        down.outputs * volume.rows.dilation, along.outputs * volume.columns.dilation
    )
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
    starts = overlapping_runs(channels, lanes)
    vectors = np.arange(channels) // lanes
    terms = vectors * area * lanes + np.arange(channels) - np.array(starts)[vectors]
    panels = tiling.table(channels, area * tiling.lanes)
    panels = moved(panels, area, x=lanes, out=tiling.lanes, weights=packed.shape[1])
    # An odd number of vectors keeps the patches out of each other's cache sets.
    input_step = (len(starts) * area | 1) * lanes
    product_step = (len(tiling.starts) * area | 1) * tiling.lanes
    most, unit = bands.rows * bands.columns // outputs, tiling.unit
    work = layer.out.size * (channels * area // outputs)
    layer, pooled = layer.with_room(context, bands)
    return convolve_patches(
        walk=bands.walk(
            context, layer.sources, layer.images, True, filters, unit, 2 * filters, pooled
        ),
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
        work=work + layer.epilogue.work,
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


def _needs_the_definition(context: LoweringContext, weights: Array) -> bool:
    def find() -> bool:
        by_tap = weights.reshape(*weights.shape[:2], -1)
        return _is_masked(by_tap) or _repeats_its_channels(by_tap)

    return context.weights.derived(weights, "needs the definition", find)


def _is_masked(by_tap: Array) -> bool:
    """Whether a filter ignores some taps, as a causal one does. Not even rounding may show them."""
    reads = np.asarray(by_tap.any(axis=1))
    return bool((reads.any(axis=1) & ~reads.all(axis=1)).any())


def _repeats_its_channels(by_tap: Array) -> bool:
    """Whether a filter weighs all channels alike, as one of ones does. Equal terms all round the
    same way, which no check of a patch can see."""
    first = by_tap[:, :1]
    alike = (first == by_tap[:, 1:2]).all(axis=(1, 2)) & first.any(axis=(1, 2))
    return bool((by_tap[alike] == first[alike]).all(axis=(1, 2)).any())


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
