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
from dataflow.native.codegen.vector_math import multiply_add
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
    """Registers hold the sums, and either a term's pixels or its weights."""
    spare = target.registers - 1
    return min(max(spare // (height + 1), spare // height - 1), FEWEST_SUMS)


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
    stride: int | None,
    interleaved: int,
) -> None:
    """out[filter, pixel] = bias[filter] + sum(x[window + term] * weights[filter, term])

    A tile is `height` filters by a few vectors of positions. A `stride` along the rows is given if
    it is short enough for vectors. So many phases of a row are `interleaved` as they are stored.
    """
    lanes, vectors = k.target.lanes(dtype), tile_vectors(k.target, height)
    sums, offsets = room.elements + k.part * room.size, room.offsets + k.part * tables.count
    phase_sums = room.positions * height
    band = sums + phase_sums * interleaved
    with k.loop(tables.count) as term:
        plane, line, pixel = (tables.terms[term * _TERM_FIELDS + i].astype(INT64) for i in range(3))
        offsets[term] = plane * room.plane + line * room.line + pixel

    def sum_positions(lefts: list[Pointer], phase: Value, count: Value, made: Pointer) -> None:
        first, stop = (field(phase, number) for number in range(2))
        with k.loop(0, count, vectors * lanes) as position:
            tile, start = RegisterTile.of_zeros(k, height, vectors, dtype), band.apart(position)
            with k.loop(first, stop) as term:
                weight = tables.terms[term * _TERM_FIELDS + 3].astype(INT64)
                _add_term(k, tile, [left + weight for left in lefts], start + offsets[term])
            tile.store(made + (room.positions * row + position) for row in range(height))

    def field(phase: Value, number: int) -> Value:
        return tables.phases[phase * _PHASE_FIELDS + number].astype(INT64)

    high, wide = (ceiling_divide(side.outputs, side.phases) for side in (down, along))
    strips, bands = ceiling_divide(wide, along.block), ceiling_divide(high, down.block)
    blocks = images * groups.count * bands * strips
    some_blocks, some = k.share_matrix(blocks, groups.filters, blocks >= 2 * k.parts, 1, height)
    with k.loop(*some_blocks) as block:
        number, left = block // strips // bands, block % strips * along.block
        top, group = block // strips % bands * down.block, number % groups.count
        rows, columns = (high - top).at_most(down.block), (wide - left).at_most(along.block)
        planes = x + number * groups.channels * down.size * along.size
        _fill_band(k, planes, groups.channels, down, along, top, left, rows, band, room, stride)
        phases = down.phases * along.phases
        with k.loop(*some, height) as first, k.loop(0, phases, interleaved) as phase:
            # A tile that would pass the last filter repeats it.
            filters = [(first + i).at_most(groups.filters - 1) for i in range(height)]
            lefts = [weights.apart(group * groups.step + f * groups.filter_step) for f in filters]
            with k.loop(interleaved) as later:
                count = (rows - 1) * room.line + columns
                sum_positions(lefts, phase + later, count, sums + later * phase_sums)
            row, column = top * down.phases + field(phase, 2), left * along.phases + field(phase, 3)
            lines = ceiling_divide(down.outputs - row, down.phases).at_most(rows)
            step = along.phases // interleaved
            pixels = ceiling_divide(along.outputs - column, step).at_most(columns * interleaved)
            with k.loop((groups.filters - first).at_most(height)) as index:
                shift = k.variable(k.constant(0, dtype))
                with k.when(bias.is_given):
                    shift.value = bias[group * groups.filters + first + index]
                plane = number * groups.filters + first + index
                corner = out + ((plane * down.outputs + row) * along.outputs + column)
                with k.loop(lines) as line:
                    source = sums.apart(index * room.positions + line * room.line)
                    sources = [source + phase_sums * later for later in range(interleaved)]
                    target = corner.apart(line * down.phases * along.outputs)
                    _scatter(k, sources, shift.value, target, step, pixels)


def _add_term(k: Builder, tile: RegisterTile, weights: list[Pointer], pixels: Pointer) -> None:
    """Whichever factors are fewer stay in registers, while the others pass through one."""
    vectors = len(tile.rows[0])
    if vectors <= len(weights):
        tile.add(elements_at(weights, 0), load_vectors(pixels, vectors, tile.lanes))
        return
    factors = [weight[0].splat(tile.lanes) for weight in weights]
    for number in range(vectors):
        vector = (pixels + number * tile.lanes).load(tile.lanes)
        for factor, totals in zip(factors, tile.rows, strict=True):
            totals[number].value = multiply_add(factor, vector, totals[number].value)
        if len(weights) > 1:
            k.keep_order()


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
    stride: int | None,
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
                _gather(k, x + pixel, stride or along.stride, target + first, stop - first)
                with k.loop(stop, room.line, padding.lanes) as pixel:
                    (target + pixel).store(padding)
        planes.value += 1


def _gather(k: Builder, source: Pointer, step: Value | int, target: Pointer, count: Value) -> None:
    """target[i] = source[i * step]"""

    def move(index: Value, lanes: int) -> None:
        first = source + index * step
        if lanes > 1 and isinstance(step, int):
            picks = list(range(0, lanes * step, step))
            (target + index).store(first.load(lanes * step).shuffle(picks))
        else:
            target[index] = first[0]

    if not isinstance(step, int):
        with k.loop(count) as index:
            move(index, 1)
        return
    if step > 1:  # a vector would read the gap after the last element
        count -= 1
        with k.when(count >= 0):
            move(count, 1)
    cover(k, count, k.target.lanes(source.dtype), move)


def _scatter(
    k: Builder, sources: list[Pointer], shift: Value, target: Pointer, step: Value, count: Value
) -> None:
    """target[i * step] = shift + the next element of each of one or two sources in turn."""
    ways = len(sources)

    def move(index: Value, lanes: int) -> None:
        first, *others = ((source + index).load(lanes) + shift for source in sources)
        if lanes == 1:
            for way, value in enumerate([first, *others]):
                target[(index * ways + way) * step] = value
        elif others:
            picks = [way * lanes + lane for lane in range(lanes) for way in range(ways)]
            (target + index * ways).store(first.shuffle(picks, *others))
        else:
            (target + index).store(first)

    cover(k, count // ways, k.target.lanes(target.dtype), move, step == 1)
    if ways > 1:
        with k.when(count % ways > 0):
            target[(count - 1) * step] = sources[0][count // ways] + shift
