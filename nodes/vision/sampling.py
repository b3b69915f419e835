"""Operators that read an image between its pixels: GridSample, with AffineGrid, and DeformConv."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from nodes.elementwise.arithmetic import require_floats
from nodes.nn.convolution import Convolution
from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import require_rank
from nodes.support.steps import call, in_float32
from nodes.tensor.generators import shape_from
from nodes.vision.interpolation import cubic_filter, linear_filter
from tensor_map.dtypes import FLOAT32, INT64, Array, is_float, is_integer
from tensor_map.errors import ShapeError
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import Shape, is_number, product_of
from tensor_map.sizes.specs import Spec, TensorSpec, sized_by_data

#: On one axis, the indices and weights `[taps, images, points]`. One past the end reads zero.
Taps: TypeAlias = tuple[Array, Array]

FAR = 2.0**40  # outside any image, yet a safe integer


@implements("GridSample", since=16)
class GridSample(Node):
    align_corners: bool = False
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear"
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"

    def determine_output_shape(self, x: TensorSpec, grid: TensorSpec) -> TensorSpec:
        require_floats(grid)
        if x.rank < 3 or grid.rank != x.rank:
            raise ShapeError("its input and grid must have one rank, of at least 3")
        if self.mode != "nearest" and not (is_float(x.dtype) or is_integer(x.dtype)):
            raise ShapeError(f"mode {self.mode!r} needs numbers")
        if 0 in x.shape[2:]:
            raise ShapeError("its input has no pixels")
        same_size(grid.shape[-1], x.rank - 2, "the numbers of coordinates and of spatial axes")
        batch = same_size(x.shape[0], grid.shape[0], "the batch sizes of the input and the grid")
        return x.with_shape((batch, x.shape[1], *grid.shape[1:-1]))

    @in_float32
    def bind(self, x: Array, grid: Array, *, out: Array) -> Step:
        coordinates = np.moveaxis(grid.reshape(len(grid), -1, x.ndim - 2), -1, 0)[::-1]
        result = out.reshape(*out.shape[:2], -1).swapaxes(1, 2)

        def step() -> None:
            taps = list(map(self._taps, coordinates, x.shape[2:]))
            values = _sample(x, taps)
            if is_integer(out.dtype) and self.mode != "nearest":
                limits = np.iinfo(out.dtype)
                values = values.clip(limits.min, np.nextafter(float(limits.max + 1), 0))
            result[...] = values

        return step

    def _taps(self, coordinates: Array, size: int) -> Taps:
        if self.align_corners:
            points = (coordinates + 1) / 2 * (size - 1)
        else:
            points = ((coordinates + 1) * size - 1) / 2
        indices, weights = _neighbours(points, self.mode.removeprefix("bi"))
        if self.padding_mode == "zeros":
            return _zero_outside(indices, size), weights
        if self.padding_mode == "border":
            return indices.clip(0, size - 1), weights
        period = max(2 * (size - self.align_corners), 1)
        indices %= period
        return np.minimum(indices, period - indices - (not self.align_corners)), weights


@implements("AffineGrid", since=20)
class AffineGrid(Node):
    align_corners: bool = False

    def determine_output_shape(self, theta: TensorSpec, size: TensorSpec) -> Spec:
        require_floats(theta)
        require_rank(theta, "theta", 3)
        shape = shape_from(size)
        if shape is None:
            return sized_by_data(theta.dtype, size.size)
        rank = len(shape) - 2
        if rank not in (2, 3):
            raise ShapeError(f"size has {len(shape)} elements; expected 4 or 5")
        _require_shape(theta, (shape[0], rank, rank + 1), "theta")
        return theta.with_shape((shape[0], *shape[2:], rank))

    @in_float32
    def bind(self, theta: Array, size: Array, *, out: Array) -> Step:
        edges = [1 if self.align_corners else 1 - 1 / count for count in out.shape[1:-1]]
        axes = [np.linspace(-e, e, count) for e, count in zip(edges, out.shape[1:-1], strict=True)]
        coordinates = np.meshgrid(*axes, indexing="ij")[::-1]
        points = np.stack([*coordinates, np.ones(out.shape[1:-1])], -1).astype(out.dtype)
        flat = out.reshape(len(out), -1, len(axes))
        return call(np.matmul, points.reshape(-1, len(axes) + 1), theta.swapaxes(1, 2), flat)


@implements("DeformConv", since=19)
class DeformConv(Convolution):
    offset_group: int = 1

    def determine_output_shape(
        self,
        x: TensorSpec,
        weights: TensorSpec,
        offset: TensorSpec,
        bias: TensorSpec | None = None,
        mask: TensorSpec | None = None,
    ) -> TensorSpec:
        require_floats(x)
        shape = self.convolved_shape(x.shape, weights.shape, None if bias is None else bias.shape)
        channels = x.shape[1]
        if self.offset_group < 1 or (is_number(channels) and channels % self.offset_group):
            raise ShapeError(f"{channels} channels do not divide into {self.offset_group} groups")
        taps = self.offset_group * product_of(weights.shape[2:])
        _require_shape(offset, (shape[0], taps * (x.rank - 2), *shape[2:]), "offset")
        if mask is not None:
            _require_shape(mask, (shape[0], taps, *shape[2:]), "mask")
        return x.with_shape(shape)

    @in_float32
    def bind(
        self,
        x: Array,
        weights: Array,
        offset: Array,
        bias: Array | None = None,
        mask: Array | None = None,
        *,
        out: Array,
    ) -> Step:
        sizes, kernel, count = x.shape[2:], weights.shape[2:], math.prod(out.shape[2:])
        images = x.reshape(len(x) * self.offset_group, x.shape[1] // self.offset_group, *sizes)
        shifts = np.moveaxis(offset.reshape(len(images), -1, len(sizes), count), 2, 0)
        taps, windows = (np.indices(n).reshape(len(n), -1) for n in (kernel, out.shape[2:]))
        regular = [
            slide.positions().T[np.ix_(tap, window)].astype(x.dtype)
            for slide, tap, window in zip(self.slides(sizes, kernel), taps, windows, strict=True)
        ]
        depth = math.prod(weights.shape[1:])
        filters = weights.reshape(self.group, len(weights) // self.group, depth)
        result = out.reshape(len(x), self.group, -1, count)

        def step() -> None:
            neighbours = []
            for place, shift, size in zip(regular, shifts, sizes, strict=True):
                indices, shares = _neighbours((place + shift).reshape(len(images), -1), "linear")
                neighbours.append((_zero_outside(indices, size), shares))
            values = _sample(images, neighbours)
            if mask is not None:
                values *= mask.reshape(len(images), -1, 1)
            columns = values.swapaxes(1, 2).reshape(len(x), self.group, depth, count)
            np.matmul(filters, columns, result)
            if bias is not None:
                np.add(result, bias.reshape(self.group, -1, 1), result)

        return step


def _require_shape(spec: TensorSpec, shape: Shape, what: str) -> None:
    require_rank(spec, what, len(shape))
    for axis, pair in enumerate(zip(spec.shape, shape, strict=True)):
        same_size(*pair, f"the size of {what} on axis {axis} and the one that it needs")


def _neighbours(points: Array, mode: str) -> Taps:
    points = np.nan_to_num(points, nan=-FAR).clip(-FAR, FAR)
    if mode == "nearest":
        return np.rint(points).astype(INT64)[None], np.ones((1, *points.shape), FLOAT32)
    below = np.floor(points)
    steps = np.reshape((0, 1) if mode == "linear" else (-1, 0, 1, 2), (-1, 1, 1))
    distances = steps.astype(points.dtype) - (points - below)
    weights = linear_filter(distances) if mode == "linear" else cubic_filter(distances)
    return below.astype(INT64) + steps, weights


def _zero_outside(indices: Array, size: int) -> Array:
    return np.where((indices >= 0) & (indices < size), indices, size)


def _sample(images: Array, axes: Sequence[Taps]) -> Array:
    """The weighted sums `[images, points, channels]` from `[images, channels, *sizes]`."""
    count, channels, *sizes = images.shape
    zero = "" if images.dtype == object else 0
    padded = np.full((count, *(size + 1 for size in sizes), channels), zero, images.dtype)
    padded[(slice(None), *map(slice, sizes))] = np.moveaxis(images, 1, -1)
    pixels = padded.reshape(math.prod(padded.shape[:-1]), channels)
    places: list[Array] = [np.arange(count)[:, None]]
    weights: list[Array] = [np.ones((), FLOAT32)]
    for (indices, shares), size in zip(axes, sizes, strict=True):
        places = [place * (size + 1) + index for place in places for index in indices]
        weights = [weight * share for weight in weights for share in shares]
    if len(places) == 1:
        return pixels.take(places[0], 0)
    total = np.zeros((*places[0].shape, channels), np.result_type(images, weights[0]))
    for place, weight in zip(places, weights, strict=True):
        total += pixels.take(place, 0) * weight[..., None]
    return total
