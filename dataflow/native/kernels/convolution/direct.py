"""Convolution by its definition, in any shape. A transposed one is a convolution for each phase."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import MaybeIn, Out
from dataflow.native.codegen.target import host
from dataflow.native.context import Epilogue, LoweringContext
from dataflow.native.declining import decline
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import divisible_kernel
from dataflow.native.kernels.convolution.bands import Bands, InputChannels, Walk, each_block
from dataflow.native.kernels.convolution.geometry import Volume, lanes_for, phases_of
from dataflow.native.kernels.convolution.pooled_blocks import NOT_POOLED, PooledImages, pool_block
from dataflow.native.kernels.convolution.tiles import Filters, Grid, Panel, Tiling, moved
from dataflow.native.kernels.tiling.epilogues import PlannedEpilogue, Remainder, plan_epilogue
from dataflow.native.kernels.tiling.finish import Finish
from nodes.fused.pooled import POOL_SIDE
from nodes.support.windows import Slide
from tensor_map.dtypes import FLOAT32, Array, DType
from tensor_map.memory.entries import Entry
from tensor_map.memory.slabs import zeros_for_weights
from tensor_map.sizes.dimensions import ceiling_divide, maximum, minimum
from tensor_map.sizes.recording import is_recorded

_BLOCK_LINE = 2048  # elements; memory is read faster in long runs
_FEWEST_COLUMNS, _MOST_COLUMNS = 32, 256


class PoolAfter(NamedTuple):
    """What follows the convolution in a `PooledConv`."""

    epilogue: Epilogue
    out: Entry


class Layer(NamedTuple):
    """One convolution. `out` has its channels last.

    With a `pool`, `out` is only a shape, until `with_room` gives it scratch space.
    """

    sources: Sequence[InputChannels]
    images: int
    volume: Volume
    weights: Array  # [filters, channels of a group, slices, rows, columns]
    groups: int
    bias: Entry | None
    out: Entry
    epilogue: PlannedEpilogue
    pool: PoolAfter | None = None

    def units(self, rows: int = 1, columns: int = 1) -> tuple[int, int]:
        """What blocks start at multiples of, if the method asks for these."""
        side = POOL_SIDE if self.pool else 1
        return math.lcm(rows, side), math.lcm(columns, side)

    def with_room(self, context: LoweringContext, bands: Bands) -> tuple[Layer, PooledImages]:
        """With the `out` and the epilogue that the kernel is given."""
        if self.pool is None:
            return self, NOT_POOLED
        (epilogue, out), filters = self.pool, len(self.weights)
        pixels = context.threads * bands.rows * bands.columns
        blocks = context.scratch((1, pixels, filters), out.dtype)
        planned = plan_epilogue(epilogue, blocks)
        assert not planned.calls, "the pass takes only operands that are alike for all pixels"
        code = pool_block.compiled(dtype=out.dtype, lanes=lanes_for(filters, out.dtype))
        pooled = PooledImages(code=code, out=out, height=out.shape[1], width=out.shape[2])
        return self._replace(out=blocks, epilogue=planned), pooled


@divisible_kernel
def convolve(
    k: Builder,
    walk: Walk,
    filters: Filters,
    bias: MaybeIn,
    out: Out,
    finish: Finish,
    remainder: Remainder,
    *,
    dtype: DType,
) -> None:
    """out[pixel, filter] = the epilogue of bias[filter] + the window's product with the filter."""
    shape, height, width = walk.shape, walk.out_height, walk.out_width
    row_phases, column_phases = walk.row_phases, walk.column_phases
    with each_block(k, walk, out, finish.addend) as block:
        row, column = block.row * row_phases, block.column * column_phases
        grid = Grid(
            rows=(block.rows * row_phases).at_most(height - row),
            columns=(block.columns * column_phases).at_most(width - column),
            row_phases=row_phases,
            column_phases=column_phases,
            x_row=block.line * shape.rows.stride,
            x_column=shape.channels * shape.columns.stride,
            out_row=block.width * walk.filters,
            out_column=walk.filters,
        )
        offset = block.pixel * walk.filters
        here = Finish(addend=finish.addend.unless_null(offset), bounds=finish.bounds)
        filters.multiply(
            k, block.x, bias, out + offset, grid, block.filters, here, block.prefetches
        )
        remainder.apply_to_pixels(
            k, block.pixel, grid.rows, grid.columns, block.width, block.filters
        )


def direct_call(context: LoweringContext, layer: Layer) -> Call:
    kept = tuple(map(_useful_taps, layer.volume.slides))
    slices, rows, columns = (
        slide._replace(taps=len(taps), before=slide.before - taps.start * slide.dilation)
        for slide, taps in zip(layer.volume.slides, kept, strict=True)
    )
    volume, groups = Volume(slices, rows, columns, layer.volume.varies), layer.groups
    filters, channels = layer.weights.shape[:2]
    bands = _bands(volume, channels * groups, filters, layer)
    depth = math.prod(volume.taps) * channels
    tiling = Tiling(filters // groups, layer.out.dtype, depth, channels)

    def pack() -> Array:
        useful = layer.weights[:, :, *(slice(taps.start, taps.stop) for taps in kept)]
        by_term = np.moveaxis(useful.reshape(groups, -1, *useful.shape[1:]), (1, 2), (-1, -2))
        matrices = by_term.reshape(groups, -1, tiling.filters)
        shape = (groups, tiling.size(matrices.shape[1]))
        return tiling.pack(matrices, zeros_for_weights(context.weights, shape, tiling.dtype))

    packed = context.weights.derived(layer.weights, ("direct", groups, kept), pack)
    shifts = [np.arange(slide.taps) * slide.dilation for slide in (rows, columns)]
    terms = _terms(bands, tiling, channels, np.arange(slices.taps), *shifts)
    panels = _for_each_group(tiling.table(len(terms)), groups, channels, tiling, packed.shape[1])
    work = layer.out.size * depth
    arguments = tiling.arguments(packed, terms, panels)
    return _call(context, layer, bands, tiling, arguments, work)


def transposed_call(context: LoweringContext, layer: Layer) -> Call:
    """The volume's slides are those of the convolution that this one runs backwards."""
    (_, rows, columns, varies), groups = layer.volume, layer.groups
    filters, channels = layer.weights.shape[0] * groups, layer.weights.shape[1] // groups
    (forward_rows, row_phases), (forward_columns, column_phases) = map(phases_of, (rows, columns))
    volume = Volume(layer.volume.slices, forward_rows, forward_columns, varies)
    outputs = filters * rows.stride * columns.stride
    bands = _bands(volume, channels * groups, outputs, layer)
    deepest = forward_rows.taps * forward_columns.taps * channels
    tiling = Tiling(filters // groups, layer.out.dtype, deepest, channels)
    phases = [(down, along) for down in row_phases for along in column_phases]

    def pack() -> Array:
        grouped = layer.weights.reshape(tiling.filters, groups, channels, rows.taps, columns.taps)
        by_term, start = grouped.transpose(1, 3, 4, 2, 0), 0
        shape = (groups, tiling.size(rows.taps * columns.taps * channels))
        packed = zeros_for_weights(context.weights, shape, tiling.dtype)
        for down, along in phases:
            depth = len(down.taps) * len(along.taps) * channels
            chosen = by_term[:, down.taps][:, :, along.taps].reshape(groups, depth, tiling.filters)
            tiling.pack(chosen, packed[:, start : start + tiling.size(depth)])
            start += tiling.size(depth)
        return packed

    form = ("phases", groups, *((s.stride, s.dilation, int(s.before)) for s in (rows, columns)))
    packed = context.weights.derived(layer.weights, form, pack)
    terms, tables, start = [], [], 0
    for down, along in phases:
        terms.append(_terms(bands, tiling, channels, np.arange(1), down.shifts, along.shifts))
        weights = start * len(tiling.starts) * tiling.lanes
        place = Panel(0, 0, 0, start, 0, weights, 0, 0, 0, down.number, along.number)
        tables.append(tiling.table(len(terms[-1])) + place)
        start += len(terms[-1])
    panels = _for_each_group(np.concatenate(tables), groups, channels, tiling, packed.shape[1])
    arguments = tiling.arguments(packed, np.concatenate(terms), panels)
    work = layer.out.size * ceiling_divide(rows.taps * columns.taps * channels, len(phases))
    return _call(context, layer, bands, tiling, arguments, work, (rows, columns))


def _call(
    context: LoweringContext,
    layer: Layer,
    bands: Bands,
    tiling: Tiling,
    filters: Filters,
    work: int,
    spread: Sequence[Slide] = (),
) -> Call:
    count, images = tiling.filters * layer.groups, layer.images
    unit = tiling.filters if layer.groups > 1 else tiling.unit
    takes_any_line = bands.volume.rows.taps == 1
    layer, pooled = layer.with_room(context, bands)
    return convolve(
        walk=bands.walk(
            context, layer.sources, images, takes_any_line, count, unit, count, pooled, spread
        ),
        filters=filters,
        bias=layer.bias,
        out=layer.out,
        finish=layer.epilogue.finish,
        remainder=layer.epilogue.remainder,
        dtype=layer.out.dtype,
        work=work + layer.epilogue.work,
    )


def _bands(volume: Volume, channels: int, outputs: int, layer: Layer) -> Bands:
    """Every block reads all the weights, so larger ones call for more pixels in each."""
    elements = channels * volume.rows.stride * volume.columns.stride + outputs
    in_first_cache = host().first_cache * 3 // 4 // FLOAT32.itemsize // elements
    are_weights_far = layer.weights.size * FLOAT32.itemsize > host().near_bytes // 2
    pixels = max(in_first_cache // 8 * 8, 192 if are_weights_far else 96)
    if 1 < volume.rows.stride < volume.rows.taps:  # or each block would be one row, and copy three
        pixels = max(2 * in_first_cache, 192)
    columns = min(max(_BLOCK_LINE // channels // 8 * 8, _FEWEST_COLUMNS), _MOST_COLUMNS)
    bands = Bands(volume, channels, pixels, columns, layer.units())
    if bands.is_too_large:
        decline("its windows reach too far for the kernel's 32-bit offsets")
    return bands


def _terms(
    bands: Bands, tiling: Tiling, channels: int, slices: Array, rows: Array, columns: Array
) -> Array:
    """The offsets in a band of these slices, rows and columns, and of each one's channels."""
    vectors = np.arange(0, channels, tiling.lanes if tiling.along_terms else 1)
    axes = (slices * bands.plane, rows * bands.line, columns * bands.channels, vectors)
    return functools.reduce(np.add.outer, axes).reshape(-1)


def _for_each_group(panels: Array, groups: int, channels: int, tiling: Tiling, size: int) -> Array:
    return moved(
        panels, groups, filter=tiling.filters, out=tiling.filters, x=channels, weights=size
    )


def _useful_taps(slide: Slide) -> range:
    """Leaves out the taps at either end that only ever fall in the padding."""
    last_start = (slide.outputs - 1) * slide.stride - slide.before
    first = minimum(maximum(-(last_start // slide.dilation), 0), slide.taps - 1)
    stop = minimum((slide.size - 1 + slide.before) // slide.dilation + 1, slide.taps)
    if is_recorded(first) or is_recorded(stop):
        return range(slide.taps)
    return range(first, max(stop, first + 1))
