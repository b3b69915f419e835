"""Weighted sums of an image's pixels at a vector of points, for the operators that sample one.

An image is read in one of two layouts. Planes, as the model has them, take a gather for each
channel. With channels last, a pixel is a run of whole vectors, which is several times faster but
needs a transposed copy of the image first.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import Int, InTensor, OutTensor, Record
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Pointer, Value, constant, type_of
from dataflow.native.context import LoweringContext
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.kernels.shapes import shaped
from dataflow.native.kernels.tensor.transposition import transposed, transposition_call
from tensor_map.dtypes import BOOL, FLOAT64, INT32, INT64
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import ceiling_divide, round_up

MOST_LANES = 16
_WORK_PER_TAP = 8
_LONGEST_AXIS = 1 << 24  # float32 counts no further
LARGEST_PLANE = 1 << 31  # offsets in one are int32
_LEAST_CHANNELS_LAST = 6  # fewer fill too little of a vector


class SampledImages(Record):
    pixels: InTensor  # [image, channel, pixel], or with those last two the other way round
    tiles: OutTensor  # [seat, point, channel], with room for whole vectors of both
    sizes: list[Int]  # of the axes along which the pixels lie


class Tap(NamedTuple):
    """A neighbour of each point. Its offset lies in the image even where it is not `is_inside`."""

    offset: Value
    weight: Value
    is_inside: Value | None = None


#: The new value of some elements of the tile, from the weighted pixels and their own address.
Combine = Callable[[list[Value], Pointer], Value]


def _added(terms: list[Value], _: Pointer) -> Value:
    return functools.reduce(Value.__add__, terms)


class PointSampler:
    """Fills a tile with the channels of a vector of points, for out[item, channel, ..., point]."""

    def __init__(self, k: Builder, images: SampledImages, out: Tensor, channels_last: bool) -> None:
        self.k, self.images, self.out, self.channels_last = k, images, out, channels_last
        self.lanes, self.channels = out.lanes, out.shape[1]
        self.tile = images.tiles.part(k.seat)

    def each_vector(self) -> Iterator[tuple[Any, ...]]:
        """Like `each` without the channels, and writes the body once. After it, stores the tile."""
        items, _, *between, points = self.out.shape
        vectors = ceiling_divide(points, self.lanes)
        for item, *place, vector in each_index(self.k, items, *between, vectors):
            first = vector * self.lanes
            self._count = (points - first).at_most(self.lanes)
            some = Chunk(first, self.lanes, self.k.first_lanes(self._count, self.lanes))
            yield item, *place, some
            self._store(item, place, some)

    def fill(self, value: Value) -> None:
        with self.k.loop(0, self.tile.shape[1] * self.lanes, self.lanes) as start:
            (self.tile.start + start).store(value.splat(self.lanes))

    def sample(
        self, image: Value, axes: Sequence[Sequence[Tap]], combine: Combine = _added
    ) -> None:
        """Updates the tile, given the taps along each axis of the image."""
        k, pixels = self.k, self.images.pixels.part(image)
        taps = _crossed(axes, self.images.sizes)

        def update(place: Pointer, vectors: list[Value], taps: Sequence[Tap]) -> None:
            place.store(combine(list(map(_weighted, vectors, taps)), place))

        if not self.channels_last:  # the tile then has a vector for each channel
            offsets = [self._spill(tap.offset) for tap in taps]
            with k.loop(self.channels) as channel:
                vectors = [_gather(pixels.part(channel), some, self.lanes) for some in offsets]
                update(self.tile.start + channel * self.lanes, vectors, taps)
            return
        spilled = [[self._spill(part) for part in tap if part is not None] for tap in taps]
        with k.loop(self._count) as point:
            own = [Tap(*(part[point] for part in parts)) for parts in spilled]
            sources = [pixels.part(tap.offset.astype(INT64)) for tap in own]
            # A pixel's last vector runs into the next pixel. Those lanes are never stored.
            with k.loop(0, self.channels, self.lanes) as first:
                vectors = [source[Chunk(first, self.lanes, None)] for source in sources]
                update(self.tile.pointer(point, first), vectors, own)

    def _spill(self, vector: Value) -> Pointer:
        place = self.k.local(INT32 if vector.dtype == BOOL else vector.dtype, vector.lanes)
        place.store(vector.astype(place.dtype))
        return place

    def _store(self, item: Value, place: list[Value], points: Chunk) -> None:
        k, lanes = self.k, self.lanes

        def store_rows(rows: Pointer, first: Value | int, count: Value) -> None:
            for is_whole in k.either(self._count == lanes):
                some = Chunk(points.start, lanes, None) if is_whole else points
                with k.loop(count) as row:
                    self.out[item, row + first, *place, some] = (rows + row * lanes).load(lanes)

        if not self.channels_last:
            store_rows(self.tile.start, 0, self.channels)
            return
        square = k.local(self.out.dtype, lanes * lanes)
        with k.loop(0, self.channels, lanes) as first:
            vectors = [self.tile[point, Chunk(first, lanes, None)] for point in range(lanes)]
            for channel, vector in enumerate(transposed(vectors)):
                (square + channel * lanes).store(vector)
            store_rows(square, first, (self.channels - first).at_most(lanes))


def unravelled(points: Chunk, sizes: Sequence[Value]) -> list[Value]:
    """Each lane's index along each axis of a shape, in int32."""
    first = points.start.astype(INT32)
    indices = [first + constant(first.emit, list(range(points.lanes)), INT32, points.lanes)]
    for size in reversed(sizes[1:]):
        # Unlike integers, floats divide as a vector. In float64 the result is exact.
        outer = as_index(indices[0].astype(FLOAT64) / size.astype(FLOAT64))
        indices[:1] = outer, indices[0] - outer * size.astype(INT32)
    return indices


def _crossed(axes: Sequence[Sequence[Tap]], sizes: Sequence[Value]) -> list[Tap]:
    """The taps in a plane, from those along each of its axes."""
    taps = list(axes[0])
    for along, size in zip(axes[1:], sizes[1:], strict=True):
        taps = [
            Tap(
                outer.offset * size.astype(INT32) + inner.offset,
                outer.weight * inner.weight,
                _both(outer.is_inside, inner.is_inside),
            )
            for outer, inner in itertools.product(taps, along)
        ]
    return taps


def as_index(whole: Value) -> Value:
    """For floats that are known to fit, which saves `astype`'s saturation."""
    return whole.like(whole.emit.fptosi(whole.raw, type_of(INT32, whole.lanes)), INT32)


def prepare_images(
    context: LoweringContext, x: Entry, taps: int, groups: int = 1
) -> tuple[list[Call], dict[str, Any]]:
    """The calls that come first, and a kernel's `images`, `channels_last`, `dtype` and `work`.

    Each of the `groups` of channels counts as an image, and `taps` is how many pixels are read in
    all. To transpose one costs about as much as to gather one.
    """
    require_dtype(x, FLOATS)
    batch, channels, sizes = x.shape[0] * groups, x.shape[1] // groups, list(x.shape[2:])
    plane = math.prod(sizes)
    if any(size > _LONGEST_AXIS for size in sizes) or plane >= LARGEST_PLANE:
        decline("its image is too large for the kernel's 32-bit positions")
    channels_last = channels >= _LEAST_CHANNELS_LAST and batch * plane <= taps
    pixels, calls = shaped(x, batch, channels, plane), []
    if channels_last:
        copy = context.scratch((x.size + MOST_LANES,), x.dtype)
        pixels = shaped(copy, batch, plane, channels)
        calls.append(transposition_call(x, copy, batch, channels, plane))
    tiles = context.scratch((context.threads, MOST_LANES, round_up(channels, MOST_LANES)), x.dtype)
    return calls, {
        "images": SampledImages(pixels=pixels, tiles=tiles, sizes=sizes),
        "channels_last": channels_last,
        "dtype": x.dtype,
        "work": taps * channels * _WORK_PER_TAP,
    }


def _both(left: Value | None, right: Value | None) -> Value | None:
    return None if left is None or right is None else left & right


def _weighted(pixels: Value, tap: Tap) -> Value:
    """A pixel that stands in for one outside may be infinite, so a zero weight would not do."""
    if tap.is_inside is not None:
        pixels = tap.is_inside.astype(BOOL).where(pixels, 0)
    return pixels * tap.weight


def _gather(plane: Tensor, offsets: Pointer, lanes: int) -> Value:
    """Like `plane[vector]`, but to load an offset costs less than to take it from a lane."""
    vector = plane[offsets[0]].splat(lanes)
    for lane in range(1, lanes):
        vector = vector.with_lane(lane, plane[offsets[lane]])
    return vector
