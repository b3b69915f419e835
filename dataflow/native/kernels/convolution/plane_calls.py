"""Plans a convolution on planes: its blocks, and the table of its terms."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.target import CACHE_LINE, host
from dataflow.native.codegen.tensors import FEW
from dataflow.native.context import LoweringContext
from dataflow.native.declining import decline
from dataflow.native.jit.calls import Call
from dataflow.native.kernels.convolution.geometry import STILL, phases_of
from dataflow.native.kernels.convolution.planes import (
    Groups,
    Room,
    Side,
    Tables,
    slide_over_planes,
    tile_vectors,
)
from nodes.fused.planes import HIGHEST_RANK, is_one_product, prefers_planes
from nodes.nn.convolution import Conv
from nodes.support.windows import Slide
from nodes.vision.conv_transpose import ConvTranspose
from tensor_map.dtypes import INT32, INT64, Array
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import ceiling_divide, maximum, round_up, size_from_data
from tensor_map.sizes.specs import TensorSpec, freeze

_FEWEST_POSITIONS, _MOST_POSITIONS = 512, 2048  # of a block
_LONGEST_LINE = 256  # outputs, in a block of several rows
_LARGEST_BAND = 1 << 26  # elements
_HEIGHTS = (6, 4)  # of a tile, for more filters than the lower
_WORK_TO_COPY = 4


class _Taps(NamedTuple):
    """Those of one phase along one axis: where each lies in the weights and in a band."""

    numbers: Array
    residues: Array
    shifts: Array


class _Axis(NamedTuple):
    """The windows on the input, each phase's taps, and the size of the output."""

    slide: Slide
    phases: list[_Taps]
    outputs: int

    @staticmethod
    def of(slide: Slide, is_transposed: bool) -> _Axis:
        if is_transposed:
            windows, phases = phases_of(slide)
            taps = [_Taps(one.taps, 0 * one.taps, one.shifts) for one in phases]
            return _Axis(windows, taps, slide.size)
        numbers = np.arange(slide.taps)
        shifts, residues = np.divmod(numbers * slide.dilation, slide.stride)
        return _Axis(slide, [_Taps(numbers, residues, shifts)], slide.outputs)

    @property
    def residues(self) -> int:
        return 1 + max(int(taps.residues.max(initial=0)) for taps in self.phases)

    @property
    def extra(self) -> int:
        return max(int(taps.shifts.max(initial=0)) for taps in self.phases)

    def side(self, block: int) -> Side:
        return Side(
            size=self.slide.size,
            stride=self.slide.stride,
            residues=self.residues,
            before=self.slide.before,
            extra=self.extra,
            phases=len(self.phases),
            outputs=self.outputs,
            block=block,
        )

    def block(self, wanted: int) -> int:
        """Equal blocks, each long enough that most of its band is its own."""
        count = ceiling_divide(self.slide.outputs, maximum(wanted, 2 * self.extra + 1))
        return ceiling_divide(self.slide.outputs, count)


def takes_planes(node: Conv | ConvTranspose, x: Entry, weights: Entry) -> bool:
    """For an input that lies as planes."""
    if not x.size or x.dtype not in FLOATS or x.rank > HIGHEST_RANK:
        return False
    if weights.value is None:
        return True
    spec, shape = with_fixed_sizes(x), weights.value.shape
    if isinstance(node, ConvTranspose) and is_one_product(node, spec, shape):
        return True
    return prefers_planes(node, spec, shape, is_planar=True)


def with_fixed_sizes(x: Entry) -> TensorSpec:
    """Its spec, with plain integers only for the sizes that cannot vary."""
    pairs = zip(x.shape, x.varies, strict=True)
    return TensorSpec(
        x.dtype, tuple(size_from_data() if varies else int(size) for size, varies in pairs)
    )


def planes_call(
    node: Conv | ConvTranspose,
    context: LoweringContext,
    x: Entry,
    weights: Entry,
    bias: Entry | None,
) -> Call:
    out, groups, is_transposed = context.out, node.group, isinstance(node, ConvTranspose)
    first, second, *taps = map(int, weights.shape)
    if isinstance(node, ConvTranspose):
        slides: Sequence[Slide] = node.slides_on_output(x.shape[2:], taps, out.shape[2:])
        channels, filters = first // groups, second
    else:
        slides = node.slides(x.shape[2:], taps)
        channels, filters = second, first // groups
    rows, columns = (STILL, *slides)[-2:]
    down, along = _Axis.of(rows, is_transposed), _Axis.of(columns, is_transposed)
    area, dtype, height = rows.taps * columns.taps, x.dtype, _height(filters)
    channel_step, filter_step = area, channels * area
    elements: Entry | Array = weights
    if is_transposed and (value := weights.value) is not None:  # a filter's terms share lines
        by_filter = value.reshape(groups, channels, filters, area).swapaxes(1, 2)
        form = ("by filter", groups)
        elements = context.weights.derived(value, form, lambda: freeze(by_filter.copy()))
    elif is_transposed:
        channel_step, filter_step = filters * area, area
    terms, phases = _tables(down, along, channels, channel_step, columns.taps)

    planes, target = channels * down.residues * along.residues, host()
    wanted = target.first_cache * 3 // 4 // dtype.itemsize // (planes + height)
    wanted = min(max(wanted, _FEWEST_POSITIONS), _MOST_POSITIONS)
    block_columns = along.block(wanted if len(slides) == 1 else _LONGEST_LINE)
    line = block_columns + along.extra
    block_rows = down.block(wanted // line)
    tile = tile_vectors(target, height) * target.lanes(dtype)
    # An odd number of cache lines keeps the planes out of each other's sets.
    unit = CACHE_LINE // dtype.itemsize
    plane = round_up((block_rows + down.extra) * line, 2 * unit) + unit
    positions = round_up(block_rows * line + tile, unit)
    interleaved = 2 if len(along.phases) == 2 else 1
    size = interleaved * height * positions + planes * plane + round_up(tile, unit)
    if planes * (3 * down.extra + 1) * (3 * along.extra + 1) > _LARGEST_BAND:
        decline("its windows reach too far for the kernel's scratch space")
    return slide_over_planes(
        x=x,
        weights=elements,
        bias=bias,
        out=out,
        images=x.shape[0],
        groups=Groups(
            count=groups,
            channels=channels,
            filters=filters,
            step=channels * filters * area,
            filter_step=filter_step,
        ),
        down=down.side(block_rows),
        along=along.side(block_columns),
        tables=Tables(terms=terms, count=len(terms), phases=phases),
        room=Room(
            elements=context.scratch((context.threads, size), dtype),
            size=size,
            positions=positions,
            line=line,
            plane=plane,
            offsets=context.scratch((context.threads, len(terms)), INT64),
        ),
        dtype=dtype,
        height=height,
        stride=along.slide.stride if along.slide.stride <= FEW else None,
        interleaved=interleaved,
        work=out.size * (len(terms) // len(phases) + _WORK_TO_COPY) + x.size * _WORK_TO_COPY,
    )


def _height(filters: int) -> int:
    if filters <= _HEIGHTS[-1]:
        return filters
    return min(_HEIGHTS, key=lambda height: round_up(filters, height) * (1 + 0.5 / height))


def _tables(
    down: _Axis, along: _Axis, channels: int, channel_step: int, row_step: int
) -> tuple[Array, Array]:
    """The terms of each phase in turn, and the phases. The steps are those in the weights."""
    terms, phases, first = [], [], 0
    for (row, high), (column, wide) in itertools.product(
        *map(enumerate, (down.phases, along.phases))
    ):
        channel, i, j = np.indices((channels, len(high.numbers), len(wide.numbers))).reshape(3, -1)
        plane = (channel * down.residues + high.residues[i]) * along.residues + wide.residues[j]
        weight = channel * channel_step + high.numbers[i] * row_step + wide.numbers[j]
        terms.append(np.stack([plane, high.shifts[i], wide.shifts[j], weight], 1))
        phases.append((first, first + len(plane), row, column))
        first += len(plane)
    return np.concatenate(terms).astype(INT32), np.array(phases, INT32)
