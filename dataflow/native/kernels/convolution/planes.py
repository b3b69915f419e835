"""Convolution of images that lie as planes, with vectors along a row of pixels.

That fills the vectors however few the channels and filters are, and reads weights where they lie,
so they need not be constant. A block's input is first copied, with its padding, to a band whose
lines all have one length. The block is then one run of positions, in which each term is one offset.
The few positions between its lines are computed too, and dropped.
"""

from __future__ import annotations

from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, MaybeIn, Out, Record
from dataflow.native.codegen.target import Target
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.tiling.runs import cover
from dataflow.native.kernels.tiling.tile import FEWEST_SUMS, RegisterTile, elements_at, load_vectors
from tensor_map.dtypes import INT32, INT64, DType
from tensor_map.sizes.dimensions import ceiling_divide

_TERM_FIELDS = 4  # a term's plane of the band, its line and pixel there, and its weight
_PHASE_FIELDS = 4  # its first term and the one after its last, and its row and column


class Side(Record):
    """Along rows or columns. Window `w` starts at input `w * stride - before`.

    A band has planes for the first `residues` remainders of that stride, in which a window reaches
    `extra` further. A window makes one output for each of the `phases`, and a block has so many.
    """

    size: Int
    stride: Int
    residues: Int
    before: Int
    extra: Int
    phases: Int
    outputs: Int
    block: Int


class Groups(Record):
    """Of channels and their filters. `count` is for one image, and steps are in the weights."""

    count: Int
    channels: Int
    filters: Int
    step: Int
    filter_step: Int


class Tables(Record):
    terms: Annotated[In, INT32]
    count: Int
    phases: Annotated[In, INT32]


class Room(Record):
    """Each thread's `size` elements: the sums, whose rows are `positions` long, then the band."""

    elements: Out
    size: Int
    positions: Int
    line: Int
    plane: Int
    offsets: Annotated[Out, INT64]


def tile_vectors(target: Target, height: int) -> int:
    return min((target.registers - 1) // (height + 1), FEWEST_SUMS)


@kernel
def slide_over_planes(
    k: Builder,
    x: In,
    weights: In,
    bias: MaybeIn,
    out: Out,
    images: Int,
    groups: Groups,
    down: Side,
    along: Side,
    tables: Tables,
    room: Room,
    *,
    dtype: DType,
    height: int,
) -> None:
    """out[filter, pixel] = bias[filter] + sum(x[window + term] * weights[filter, term])

    A tile is `height` filters by a few vectors of positions.
    """
    lanes, vectors = k.target.lanes(dtype), tile_vectors(k.target, height)
    sums, offsets = room.elements + k.part * room.size, room.offsets + k.part * tables.count
    band = sums + room.positions * height
    with k.loop(tables.count) as term:
        plane, line, pixel = (tables.terms[term * _TERM_FIELDS + i].astype(INT64) for i in range(3))
        offsets[term] = plane * room.plane + line * room.line + pixel

    def sum_positions(lefts: list[Pointer], first: Value, stop: Value, count: Value) -> None:
        with k.loop(0, count, vectors * lanes) as position:
            tile, start = RegisterTile.of_zeros(k, height, vectors, dtype), band.apart(position)
            with k.loop(first, stop) as term:
                weight = tables.terms[term * _TERM_FIELDS + 3].astype(INT64)
                pixels = load_vectors(start + offsets[term], vectors, lanes)
                tile.add(elements_at(lefts, weight), pixels)
            tile.store(sums + (room.positions * row + position) for row in range(height))

    high, wide = (ceiling_divide(side.outputs, side.phases) for side in (down, along))
    strips, bands = ceiling_divide(wide, along.block), ceiling_divide(high, down.block)
    blocks = images * groups.count * bands * strips
    some_blocks, some = k.share_matrix(blocks, groups.filters, blocks >= 2 * k.parts, 1, height)
    with k.loop(*some_blocks) as block:
        number, left = block // strips // bands, block % strips * along.block
        top, group = block // strips % bands * down.block, number % groups.count
        rows, columns = (high - top).at_most(down.block), (wide - left).at_most(along.block)
        planes = x + number * groups.channels * down.size * along.size
        _fill_band(k, planes, groups.channels, down, along, top, left, rows, band, room)
        with k.loop(*some, height) as first, k.loop(down.phases * along.phases) as phase:
            fields = tables.phases + phase * _PHASE_FIELDS
            begin, stop, row, column = (fields[i].astype(INT64) for i in range(_PHASE_FIELDS))
            # A tile that would pass the last filter repeats it.
            filters = [(first + i).at_most(groups.filters - 1) for i in range(height)]
            lefts = [weights.apart(group * groups.step + f * groups.filter_step) for f in filters]
            sum_positions(lefts, begin, stop, (rows - 1) * room.line + columns)
            row, column = top * down.phases + row, left * along.phases + column
            lines = ceiling_divide(down.outputs - row, down.phases).at_most(rows)
            pixels = ceiling_divide(along.outputs - column, along.phases).at_most(columns)
            with k.loop((groups.filters - first).at_most(height)) as index:
                shift = k.variable(k.constant(0, dtype))
                with k.when(bias.address != 0):
                    shift.value = bias[group * groups.filters + first + index]
                plane = number * groups.filters + first + index
                corner = out + ((plane * down.outputs + row) * along.outputs + column)
                with k.loop(lines) as line:
                    source = sums + (index * room.positions + line * room.line)
                    target = corner + line * down.phases * along.outputs
                    _copy(k, source, k.constant(1), target, along.phases, pixels, shift.value)


def _fill_band(
    k: Builder,
    x: Pointer,
    channels: Value,
    down: Side,
    along: Side,
    top: Value,
    left: Value,
    rows: Value,
    band: Pointer,
    room: Room,
) -> None:
    """band[channel, row residue, column residue, line, pixel], for windows from `top` and `left`.

    Padding is written in whole vectors, from left to right, so each overrun is written over.
    """
    planes, padding = k.variable(0), k.constant(0, x.dtype, k.target.lanes(x.dtype))
    with k.loop(channels) as channel, k.loop(down.residues) as high, k.loop(along.residues) as wide:
        column = left * along.stride + wide - along.before
        first = ceiling_divide((-column).at_least(0), along.stride).at_most(room.line)
        stop = ceiling_divide((along.size - column).at_least(0), along.stride).at_most(room.line)
        with k.loop(rows + down.extra) as line:
            row = (top + line) * down.stride + high - down.before
            target = band + (planes.value * room.plane + line * room.line)
            is_inside = (row >= 0) & (row < down.size)
            with k.loop(0, is_inside.where(first, room.line), padding.lanes) as pixel:
                (target + pixel).store(padding)
            with k.when(is_inside):
                pixel = (channel * down.size + row) * along.size + column + first * along.stride
                _copy(k, x + pixel, along.stride, target + first, k.constant(1), stop - first)
                with k.loop(stop, room.line, padding.lanes) as pixel:
                    (target + pixel).store(padding)
        planes.value += 1


def _copy(
    k: Builder,
    source: Pointer,
    source_step: Value,
    target: Pointer,
    target_step: Value,
    count: Value,
    shift: Value | None = None,
) -> None:
    def move(index: Value, lanes: int) -> None:
        steps = (source_step, target_step) if lanes == 1 else (1, 1)
        value = (source + index * steps[0]).load(lanes)
        (target + index * steps[1]).store(value if shift is None else value + shift)

    cover(k, count, k.target.lanes(source.dtype), move, source_step * target_step == 1)
