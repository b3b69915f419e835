"""Resize and Upsample. Both are separable: each axis is resampled by a table of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import normalize_axes, require_integers
from nodes.support.steps import call, copy, in_order
from nodes.vision.interpolation import cubic_filter, linear_filter
from nodes.vision.resampling import Resampling, Sampling
from tensor_map.dtypes import FLOAT32, FLOAT64, INT64, Array, is_float, is_integer
from tensor_map.errors import ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.dimensions import (
    Shape,
    Size,
    ceiling_divide,
    is_number,
    maximum,
    minimum,
    size_from_data,
)
from tensor_map.sizes.recording import value_of
from tensor_map.sizes.specs import TensorSpec

_WHOLE = (0.0, 1.0)
_FLOAT32_BITS = 24


@dataclass(frozen=True)
class _Stretch:
    """What is asked of one axis: a `size`, and a ratio of `scale * outputs / inputs`."""

    axis: int
    size: Size
    scale: float | None = None  # None where sizes were given
    outputs: Size = 1
    inputs: Size = 1
    crop: tuple[float, float] = _WHOLE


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

    def samplings(self, x: TensorSpec, *arguments: TensorSpec | None) -> list[Sampling]:
        """One for each axis that changes, from the node's input specs in a plan."""
        found = []
        for stretch in self._stretches(x.shape, *arguments):
            length = x.concrete_shape[stretch.axis]
            sizes = (stretch.size, stretch.outputs)
            stays = stretch.scale in (None, 1) and stretch.crop == _WHOLE
            if not (stays and sizes == (length, stretch.inputs)):
                found.append(self._sampling(stretch, length))
        return found

    def keeps_axes(self, axes: Sequence[int], x: TensorSpec, *arguments: TensorSpec | None) -> bool:
        """Whether nothing is asked of these axes. A scale can change one and keep its size."""
        return all(
            one.size == x.shape[one.axis] and one.scale in (None, 1) and one.crop == _WHOLE
            for one in self._stretches(x.shape, *arguments)
            if one.axis in axes
        )

    def rounding(self, sampling: Sampling) -> str:
        """How the nearest input is chosen."""
        return self.nearest_mode

    def taps(self, sampling: Sampling) -> int:
        """The inputs that each output is made from."""
        reach = {"nearest": 0, "linear": 1, "cubic": 2}[self.mode]
        if reach and self.antialias:
            inputs = math.ceil(reach / sampling.scale) * sampling.inputs
            reach = maximum(ceiling_divide(inputs, sampling.outputs), reach)
        return 2 * reach if self.mode != "nearest" else 1

    def bind(self, x: Array, *arguments: Array | None, out: Array, scratch: Scratch) -> Step:
        specs = [None if one is None else TensorSpec.of(one) for one in arguments]
        tables = list(map(self._resampling, self.samplings(TensorSpec(x.dtype, x.shape), *specs)))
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
            steps += table.bind(source, target, scratch)
            source = target
        for table in tables:
            if table.outside is not None:
                where = (*[slice(None)] * table.axis, table.outside)
                steps.append(call(source.__setitem__, where, self.extrapolation_value))
        if source is not out:
            steps += self._to_integers(source, out) if is_integer(out.dtype) else []
            steps.append(copy(source, out))
        return in_order(*steps)

    def _to_integers(self, values: Array, out: Array) -> list[Step]:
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
        targets: Sequence[tuple[Size, float | None, Size, Size]] | None = None
        if len(given) == 1 and given[0] is sizes:
            _require_length(sizes, "sizes", len(axes))
            targets = self._fit(lengths, sizes)
        elif len(given) == 1:
            _require_length(given[0], "scales", len(axes))
            if given[0].value is not None:
                factors = given[0].value.ravel().tolist()
                targets = [(_scaled(n, f), f, 1, 1) for n, f in zip(lengths, factors, strict=True)]
        if targets is None or crops is None:
            return [_Stretch(axis, size_from_data()) for axis in axes]
        return [
            _Stretch(axis, *target, crop)
            for axis, target, crop in zip(axes, targets, crops, strict=True)
        ]

    def _crops(self, roi: TensorSpec | None, count: int) -> list[tuple[float, float]] | None:
        cropping = self.coordinate_transformation_mode == "tf_crop_and_resize"
        if not cropping or roi is None or roi.size == 0:
            return [_WHOLE] * count
        _require_length(roi, "roi", 2 * count)
        if roi.value is None:
            return None
        if not np.isfinite(roi.value).all():
            raise ShapeError("roi must be finite")
        return list(zip(*roi.value.reshape(2, count).tolist(), strict=True))

    def _fit(
        self, lengths: list[Size], sizes: TensorSpec
    ) -> Sequence[tuple[Size, None, Size, Size]] | None:
        """Each axis's output size, no scale, and the two sizes whose ratio it is stretched by."""
        require_integers(sizes, "sizes")
        wanted = sizes.sizes()
        if wanted is None:
            return None
        pairs = list(zip(wanted, lengths, strict=True))
        if self.keep_aspect_ratio_policy == "stretch":
            return [(size, None, size, length) for size, length in pairs]
        if not all(map(is_number, (*wanted, *lengths))):
            return None
        (outputs, inputs), *others = [(size, length or 1) for size, length in pairs]
        for size, length in others:
            if (size * inputs < outputs * length) == (
                self.keep_aspect_ratio_policy == "not_larger"
            ):
                outputs, inputs = size, length
        return [
            ((2 * outputs * n + inputs) // (2 * inputs), None, outputs, inputs) for n in lengths
        ]

    def _sampling(self, stretch: _Stretch, length: int) -> Sampling:
        size, outputs, inputs = cast("list[int]", (stretch.size, stretch.outputs, stretch.inputs))
        mode, steps, is_scaled = self.coordinate_transformation_mode, (inputs, outputs), True
        twice: tuple[int, int]  # the shift and the offset
        match mode:
            case "asymmetric":
                twice = (0, 0)
            case "align_corners" | "tf_crop_and_resize":
                twice, steps, is_scaled = (0, 0), (length - 1, maximum(size - 1, 1)), False
            case "tf_half_pixel_for_nn":
                twice = (1, 0)
            case "pytorch_half_pixel":  # a single output lies on the first input
                twice = (minimum(size - 1, 1), -minimum(size - 1, 1))
            case "half_pixel_symmetric":
                twice = (1 - size, length - 1)
            case _:
                twice = (1, -1)
        # A scale such as 0.6 is itself rounded, and only float32 finds the ties that it stands for.
        is_rounded = self.mode == "nearest" and is_scaled and stretch.scale is not None
        crops = mode == "tf_crop_and_resize" and (stretch.crop != _WHOLE or size == 1)
        crop = stretch.crop if crops else None
        real = FLOAT32 if is_rounded or (crop and self.mode == "nearest") else FLOAT64
        ratio, line = (stretch.scale or 1.0, outputs, inputs), (*twice, *steps)
        return Sampling(stretch.axis, length, size, *line, is_scaled, *ratio, real, crop)

    def _resampling(self, sampling: Sampling) -> Resampling:
        points, last, outside = sampling.points(), sampling.length - 1, None
        if sampling.crop is not None:
            beyond = (points < 0) | (points > last)
            outside = beyond if beyond.any() else None
            points = np.clip(points, 0, last)
        if self.mode == "nearest":
            indices, weights = _nearest(points, self.rounding(sampling))[None], None
        else:
            indices, weights = self._filter(points, sampling)
        return Resampling(sampling.axis, np.clip(indices, 0, last).astype(INT64), weights, outside)

    def _filter(self, points: Array, sampling: Sampling) -> tuple[Array, Array]:
        narrowing = min(sampling.ratio, 1.0) if self.antialias else 1.0
        reach, length = self.taps(sampling) // 2, sampling.length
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

    def rounding(self, sampling: Sampling) -> str:
        return "ceil" if sampling.scale < 1 else "floor"


def _nearest(points: Array, rounding: str) -> Array:
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    upwards = rounding in ("ceil", "round_prefer_floor")
    rounded: Array = np.ceil(points + shift) if upwards else np.floor(points + shift)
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
    # The product is rounded to float32 first: exactly, 0.7f * 10 would give 6.
    exact = length * numerator // denominator
    power = 1 << max(value_of(exact).bit_length() - 1, 0)
    if power <= exact < 2 * power or not exact:  # always so, but it guards a recorded size
        half_step = denominator * power >> _FLOAT32_BITS
        exact = (length * numerator + (half_step if exact else half_step // 2)) // denominator
    return exact
