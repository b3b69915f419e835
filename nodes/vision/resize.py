"""Resize and Upsample. Both are separable: each axis is resampled by a table of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import normalize_axes, require_integers
from nodes.support.steps import call, copy, in_order
from nodes.vision.interpolation import cubic_filter, linear_filter
from tensor_map.dimensions import Shape, Size, is_number, size_from_data
from tensor_map.dtypes import FLOAT32, FLOAT64, INT64, Array, is_float, is_integer
from tensor_map.errors import ShapeError
from tensor_map.scratch import Scratch
from tensor_map.specs import TensorSpec


@dataclass(frozen=True)
class Resampling:
    """On `axis`, output `i` is the sum of `weights[tap, i] * input[indices[tap, i]]`."""

    axis: int
    indices: Array  # int64 [taps, output size], all in range
    weights: Array | None  # float64, shaped like `indices`; None for one tap that is copied
    outside: Array | None  # bool [output size]: where `extrapolation_value` stands instead


@dataclass(frozen=True)
class _Stretch:
    """What is asked of one axis. `scale` is None while a size is symbolic."""

    axis: int
    size: Size
    scale: float | None
    crop: tuple[float, float] = (0.0, 1.0)


@implements("Resize", since=11)
class Resize(Node):
    antialias: bool = False
    axes: tuple[int, ...] | None = None
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ] = "half_pixel"
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    extrapolation_value: float = 0.0
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch"
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = (
        "round_prefer_floor"
    )

    def determine_output_shape(
        self,
        x: TensorSpec,
        roi: TensorSpec | None = None,
        scales: TensorSpec | None = None,
        sizes: TensorSpec | None = None,
    ) -> TensorSpec:
        if self.mode != "nearest" and not (is_float(x.dtype) or is_integer(x.dtype)):
            raise ShapeError(f"mode {self.mode!r} needs numbers")
        shape = list(x.shape)
        for stretch in self._stretches(x.shape, roi, scales, sizes):
            if shape[stretch.axis] == 0 and is_number(stretch.size) and stretch.size:
                raise ShapeError(f"axis {stretch.axis} is empty, so it cannot grow")
            shape[stretch.axis] = stretch.size
        return x.with_shape(shape)

    def resamplings(self, x: TensorSpec, *arguments: TensorSpec | None) -> list[Resampling]:
        """A table for each axis that changes, from the node's input specs in a plan."""
        tables = []
        for stretch in self._stretches(x.shape, *arguments):
            length = x.concrete_shape[stretch.axis]
            if (stretch.size, stretch.scale, stretch.crop) != (length, 1, (0, 1)):
                tables.append(self._resampling(stretch, length))
        return tables

    def bind(self, x: Array, *arguments: Array | None, out: Array, scratch: Scratch) -> Step:
        specs = [None if one is None else TensorSpec.of(one) for one in arguments]
        tables = self.resamplings(TensorSpec(x.dtype, x.shape), *specs)
        if not tables:
            return copy(x, out)
        # Shrinking comes first, and the slow last axis before the others have grown.
        tables.sort(key=lambda table: (out.shape[table.axis] >= x.shape[table.axis], -table.axis))
        steps, source, dtype = [], x, x.dtype
        if self.mode != "nearest" and dtype not in (FLOAT32, FLOAT64):
            dtype = FLOAT32 if is_float(dtype) else FLOAT64
            source = scratch(x.shape, dtype)
            steps.append(copy(x, source))
        for table in tables:
            shape = list(source.shape)
            shape[table.axis] = out.shape[table.axis]
            target = out if table is tables[-1] and dtype == out.dtype else scratch(shape, dtype)
            steps += _resample(source, table, target, scratch)
            source = target
        for table in tables:
            if table.outside is not None:
                where = (*[slice(None)] * table.axis, table.outside)
                steps.append(call(source.__setitem__, where, self.extrapolation_value))
        if source is not out:
            steps += self._rounding(source, out) if is_integer(out.dtype) else []
            steps.append(copy(source, out))
        return in_order(*steps)

    def _rounding(self, values: Array, out: Array) -> list[Step]:
        """As in onnxruntime, plain linear interpolation truncates and the other filters round."""
        decimals = 6 if self.mode == "linear" and not self.antialias else 0
        limits = np.iinfo(out.dtype)
        highest = np.nextafter(float(limits.max + 1), 0)
        return [
            call(np.round, values, decimals, values),
            call(np.clip, values, limits.min, highest, values),
        ]

    def _stretches(self, shape: Shape, *arguments: TensorSpec | None) -> list[_Stretch]:
        roi, scales, sizes = [*arguments, None, None, None][:3]
        axes = normalize_axes(self.axes or range(len(shape)), len(shape))
        lengths = [shape[axis] for axis in axes]
        given = [one for one in (scales, sizes) if one is not None and one.size != 0]
        if not given or (len(given) == 2 and all(one.is_concrete for one in given)):
            raise ShapeError("exactly one of scales and sizes must be given")
        crops = self._crops(roi, len(axes))
        targets: Sequence[tuple[Size, float | None]] | None = None
        if len(given) == 1 and given[0] is sizes:
            _require_length(sizes, "sizes", len(axes))
            targets = self._fit(lengths, sizes)
        elif len(given) == 1:
            _require_length(given[0], "scales", len(axes))
            if given[0].value is not None:
                factors = given[0].value.ravel().tolist()
                targets = list(zip(map(_scaled, lengths, factors), factors, strict=True))
        if targets is None or crops is None:
            return [_Stretch(axis, size_from_data(), None) for axis in axes]
        return [
            _Stretch(axis, *target, crop)
            for axis, target, crop in zip(axes, targets, crops, strict=True)
        ]

    def _crops(self, roi: TensorSpec | None, count: int) -> list[tuple[float, float]] | None:
        cropping = self.coordinate_transformation_mode == "tf_crop_and_resize"
        if not cropping or roi is None or roi.size == 0:
            return [(0.0, 1.0)] * count
        _require_length(roi, "roi", 2 * count)
        if roi.value is None:
            return None
        if not np.isfinite(roi.value).all():
            raise ShapeError("roi must be finite")
        return list(zip(*roi.value.reshape(2, count).tolist(), strict=True))

    def _fit(
        self, lengths: list[Size], sizes: TensorSpec
    ) -> Sequence[tuple[Size, float | None]] | None:
        """Each axis's output size and scale."""
        require_integers(sizes, "sizes")
        wanted = sizes.sizes()
        if wanted is None:
            return None
        ratios = [
            Fraction(size, length or 1)
            for size, length in zip(wanted, lengths, strict=True)
            if is_number(size) and is_number(length)
        ]
        stretching = self.keep_aspect_ratio_policy == "stretch"
        if len(ratios) < len(lengths):
            return [(size, None) for size in wanted] if stretching else None
        if stretching:
            return list(zip(wanted, map(float, ratios), strict=True))
        ratio = min(ratios) if self.keep_aspect_ratio_policy == "not_larger" else max(ratios)
        return [(math.floor(ratio * int(n) + Fraction(1, 2)), float(ratio)) for n in lengths]

    def _resampling(self, stretch: _Stretch, length: int) -> Resampling:
        assert stretch.scale is not None
        # Which neighbour is nearest at a tie depends on rounding, and other runtimes use float32.
        real = np.float32 if self.mode == "nearest" else np.float64
        points = self._source_points(stretch, length, real)
        outside = None
        if self.coordinate_transformation_mode == "tf_crop_and_resize":
            beyond = (points < 0) | (points > length - 1)
            outside = beyond if beyond.any() else None
            points = np.clip(points, 0, length - 1)
        if self.mode == "nearest":
            indices, weights = self._nearest(points, stretch.scale)[None], None
        else:
            indices, weights = self._filter(points, stretch.scale, length)
        indices = np.clip(indices, 0, length - 1).astype(INT64)
        return Resampling(stretch.axis, indices, weights, outside)

    def _source_points(self, stretch: _Stretch, length: int, real: Any) -> Array:
        size, scale = int(stretch.size), real(stretch.scale)
        positions: Array = np.arange(size, dtype=real)
        points: Array
        match self.coordinate_transformation_mode:
            case "asymmetric":
                points = positions / scale
            case "align_corners":
                points = positions * (length - 1) / max(size - 1, 1)
            case "tf_half_pixel_for_nn":
                points = (positions + 0.5) / scale
            case "tf_crop_and_resize":
                start, end = map(real, stretch.crop)
                travelled = positions if size > 1 else positions + 0.5
                span = travelled * (end - start) * (length - 1) / max(size - 1, 1)
                points = start * (length - 1) + span
            case "pytorch_half_pixel" if size == 1:
                points = positions
            case "half_pixel_symmetric":
                offset = length / 2 * (1 - size / (scale * length))
                points = (offset + (np.arange(size) + 0.5) / scale - 0.5).astype(real)
            case _:
                points = (positions + 0.5) / scale - 0.5
        return points

    def _nearest(self, points: Array, scale: float) -> Array:
        points = points.astype(FLOAT64)
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(self.nearest_mode, 0)
        upwards = self.nearest_mode in ("ceil", "round_prefer_floor")
        rounded: Array = np.ceil(points + shift) if upwards else np.floor(points + shift)
        return rounded

    def _filter(self, points: Array, scale: float, length: int) -> tuple[Array, Array]:
        narrowing = min(scale, 1.0) if self.antialias else 1.0
        reach = math.ceil((1 if self.mode == "linear" else 2) / narrowing)
        indices = np.floor(points) + np.arange(1 - reach, 1 + reach)[:, None]
        distances = (indices - points) * narrowing
        if self.mode == "linear":
            weights = linear_filter(distances)
        else:
            weights = cubic_filter(distances, self.cubic_coeff_a)
        if self.exclude_outside:
            weights[(indices < 0) | (indices >= length)] = 0
        total = weights.sum(0)
        return indices, weights / np.where(total == 0, 1, total)


@implements("Resize", since=10)
@implements("Upsample", since=7)
class Upsample(Resize):
    """Also the first Resize, which differs only in that it may shrink."""

    scales: Array | None = None  # an input from opset 9 on

    coordinate_transformation_mode = "asymmetric"

    def determine_output_shape(  # type: ignore[override]
        self, x: TensorSpec, scales: TensorSpec | None = None
    ) -> TensorSpec:
        return super().determine_output_shape(x, scales)

    def _stretches(self, shape: Shape, *arguments: TensorSpec | None) -> list[_Stretch]:
        given = arguments if self.scales is None else [TensorSpec.of(self.scales)]
        return super()._stretches(shape, None, *given[:1])

    def _nearest(self, points: Array, scale: float) -> Array:
        rounded: Array = np.ceil(points) if scale < 1 else np.floor(points)
        return rounded


def _require_length(spec: TensorSpec, what: str, count: int) -> None:
    if spec.is_concrete and spec.size != count:
        raise ShapeError(f"{what} has {spec.size} elements; expected {count}")


def _scaled(length: Size, scale: float) -> Size:
    if not 0 < scale < math.inf:
        raise ShapeError(f"a scale is {scale}; it must be positive and finite")
    numerator, denominator = scale.as_integer_ratio()
    if denominator <= 1024:
        return length * numerator // denominator
    if not is_number(length):
        return size_from_data()
    return int(np.float32(scale) * np.float32(length))  # in float64, 0.7f * 10 would give 6


def _resample(source: Array, table: Resampling, target: Array, scratch: Scratch) -> list[Step]:
    axis = table.axis
    if table.weights is None:
        return [call(source.take, table.indices[0], axis, target, "clip")]
    after = source.shape[axis + 1 :]
    taps = scratch((*source.shape[:axis], *table.indices.shape, *after), source.dtype)
    weights = table.weights.astype(source.dtype).reshape(*table.weights.shape, *[1] * len(after))
    return [
        call(source.take, table.indices, axis, taps, "clip"),
        call(np.multiply, taps, weights, taps),
        call(np.add.reduce, taps, axis, out=target),
    ]
