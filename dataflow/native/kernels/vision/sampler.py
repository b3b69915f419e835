"""Weighted sums of an image's pixels at a vector of points, for GridSample and RoiAlign.

An image is read in one of two layouts. Planes, as the model has them, take a gather for each
channel. With channels last, a pixel is a run of whole vectors, which is several times faster but
needs a transposed copy of the image first.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.parameters import In, Int, Out, Record
from dataflow.native.codegen.values import Pointer, Value, type_of
from dataflow.native.context import LoweringContext
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.kernels.tensor.transposition import transposed, transposition_call
from tensor_map.dtypes import BOOL, INT32, INT64
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import round_up

MOST_LANES = 16
_LONGEST_AXIS = 1 << 24  # float32 counts no further
_LARGEST_PLANE = 1 << 31  # offsets in one are int32
_LEAST_CHANNELS_LAST = 6  # fewer fill too little of a vector


class SampledImages(Record):
    """`tiles` has room for `MOST_LANES` points' channels, in whole vectors, for each thread."""

    pixels: In
    tiles: Out
    channels: Int
    plane: Int  # the pixels of one channel


class Tap(NamedTuple):
    """A neighbour of each point. Its offset lies in the image even where it is not `is_inside`."""

    offset: Value
    weight: Value
    is_inside: Value | None = None


#: The new value of some elements of the tile, from the weighted pixels and their own address.
Combine = Callable[[list[Value], Pointer], Value]


class PointSampler:
    """Fills a tile with the channels of `lanes` points, and stores it as the model's planes."""

    def __init__(self, k: Builder, images: SampledImages, channels_last: bool) -> None:
        self.k = k
        self.images = images
        self.channels_last = channels_last
        self.lanes = k.target.lanes(images.pixels.dtype)
        self.row = round_up(images.channels, MOST_LANES)
        self.tile = images.tiles + k.part * self.row * MOST_LANES

    def fill(self, value: Value) -> None:
        with self.k.loop(0, self.row * self.lanes, self.lanes) as start:
            (self.tile + start).store(value.splat(self.lanes))

    def sample(self, image: Value, taps: Sequence[Tap], count: Value, combine: Combine) -> None:
        """Update the tile for the first `count` points."""
        pixels = self.images.pixels + image * self.images.channels * self.images.plane
        if self.channels_last:
            self._sample_pixels(pixels, taps, count, combine)
            return
        indices = [self._spill(tap.offset) for tap in taps]
        with self.k.loop(self.images.channels) as channel:
            plane, place = pixels + channel * self.images.plane, self.tile + channel * self.lanes
            vectors = [_gather(plane, some, self.lanes) for some in indices]
            place.store(combine(list(map(_weighted, vectors, taps)), place))

    def store(self, out: Pointer, stride: Value, count: Value) -> None:
        """out[channel * stride + point], for the first `count` points."""
        k, lanes, channels = self.k, self.lanes, self.images.channels
        if not self.channels_last:
            self._store_rows(self.tile, channels, out, stride, count)
            return
        square = k.local(out.dtype, lanes * lanes)
        with k.loop(0, channels, lanes) as first:
            points = [
                (self.tile + (self.row * point + first)).load(lanes) for point in range(lanes)
            ]
            for channel, vector in enumerate(transposed(points)):
                (square + channel * lanes).store(vector)
            rows = (channels - first).at_most(lanes)
            self._store_rows(square, rows, out + first * stride, stride, count)

    def _sample_pixels(
        self, pixels: Pointer, taps: Sequence[Tap], count: Value, combine: Combine
    ) -> None:
        """A pixel's last vector runs into the next pixel. Those lanes are never stored."""
        k, channels = self.k, self.images.channels
        spilled = [[self._spill(part) for part in tap if part is not None] for tap in taps]
        with k.loop(count) as point:
            own = [Tap(*(part[point] for part in parts)) for parts in spilled]
            starts = [pixels + tap.offset.astype(INT64) * channels for tap in own]
            with k.loop(0, channels, self.lanes) as first:
                vectors = [(start + first).load(self.lanes) for start in starts]
                place = self.tile + (point * self.row + first)
                place.store(combine(list(map(_weighted, vectors, own)), place))

    def _spill(self, vector: Value) -> Pointer:
        place = self.k.local(INT32 if vector.dtype == BOOL else vector.dtype, vector.lanes)
        place.store(vector.astype(place.dtype))
        return place

    def _store_rows(
        self, source: Pointer, rows: Value, out: Pointer, stride: Value, count: Value
    ) -> None:
        for is_whole in self.k.either(count == self.lanes):
            mask = None if is_whole else self.k.first_lanes(count, self.lanes)
            with self.k.loop(rows) as row:
                (out + row * stride).store((source + row * self.lanes).load(self.lanes), mask)


def crossed(axes: Sequence[Sequence[Tap]], sizes: Sequence[Value]) -> list[Tap]:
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


def require_samplable(x: Entry) -> None:
    require_dtype(x, FLOATS)
    sizes = x.shape[2:]
    if any(size > _LONGEST_AXIS for size in sizes) or math.prod(sizes) >= _LARGEST_PLANE:
        decline("its image is too large for the kernel's 32-bit positions")


def prepare_images(
    context: LoweringContext, x: Entry, taps: int
) -> tuple[list[Call], dict[str, Any]]:
    """The calls that come first, and a kernel's `images` and `channels_last`.

    `taps` is how many pixels are read in all. To transpose one costs about as much as to gather
    one.
    """
    (batch, channels), plane = x.shape[:2], math.prod(x.shape[2:])
    channels_last = channels >= _LEAST_CHANNELS_LAST and batch * plane <= taps
    pixels, calls = x, []
    if channels_last:
        pixels = context.scratch((x.size + MOST_LANES,), x.dtype)
        calls.append(transposition_call(x, pixels, batch, channels, plane))
    tiles = context.scratch((context.threads, round_up(channels, MOST_LANES), MOST_LANES), x.dtype)
    images = SampledImages(pixels=pixels, tiles=tiles, channels=channels, plane=plane)
    return calls, {"images": images, "channels_last": channels_last}


def _both(left: Value | None, right: Value | None) -> Value | None:
    return None if left is None or right is None else left & right


def _weighted(pixels: Value, tap: Tap) -> Value:
    """A pixel that stands in for one outside may be infinite, so a zero weight would not do."""
    if tap.is_inside is not None:
        pixels = tap.is_inside.astype(BOOL).where(pixels, 0)
    return pixels * tap.weight


def _gather(plane: Pointer, indices: Pointer, lanes: int) -> Value:
    """Lane by lane: few processors have a gather instruction that is as fast."""
    vector = plane[indices[0]].splat(lanes)
    for lane in range(1, lanes):
        vector = vector.with_lane(lane, plane[indices[lane]])
    return vector
