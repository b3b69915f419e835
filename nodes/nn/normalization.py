"""Normalisation by statistics of the input: instance, group, RMS, Lp and others."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from nodes.elementwise.arithmetic import require_floats
from nodes.node import Node, Step
from nodes.reduction.statistics import (
    Axes,
    bind_centring,
    bind_inverse_root,
    bind_mean_square,
    statistic_of,
)
from nodes.registry import implements
from nodes.support.axes import normalize_axis, require_rank
from nodes.support.steps import call, copy, in_float32, in_order
from tensor_map.dtypes import FLOAT64, Array, DType, dtype_from_code
from tensor_map.errors import ModelError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import Size, is_number
from tensor_map.sizes.specs import TensorSpec


class Stashing(Node):
    """Its statistics have the input's precision or `stash_type`'s, whichever is greater."""

    epsilon: float = 1e-5
    stash_type: Literal[0, 1, 10, 11, 16] = 1  # some exporters write 0 for the default

    overwritable = (0,)

    def precision(self, dtype: DType) -> DType:
        return FLOAT64 if dtype_from_code(self.stash_type or 1) == FLOAT64 else dtype

    def divide_by_root_mean_square(self, rows: Array, out: Array, scratch: Scratch) -> list[Step]:
        """Along the last axis."""
        axes = (rows.ndim - 1,)
        inverse = statistic_of(rows, axes, scratch)
        steps = [] if rows is out else [copy(rows, out)]
        return [
            *steps,
            bind_inverse_root(out, axes, self.epsilon, inverse, scratch),
            call(np.multiply, out, inverse, out, dtype=out.dtype),
        ]


class ChannelNormalization(Stashing):
    """Gives each group of an image's channels a mean of zero and a variance of one."""

    def groups(self, channels: Size) -> Size:
        raise NotImplementedError

    def scales(self, channels: Size) -> Size:
        """How many scales and biases it takes."""
        return channels

    def determine_output_shape(
        self, x: TensorSpec, scale: TensorSpec, bias: TensorSpec
    ) -> TensorSpec:
        require_floats(x)
        if x.rank < 2:
            raise ShapeError("its input needs batch and channel axes")
        channels, groups = x.shape[1], self.groups(x.shape[1])
        if channels != groups and is_number(channels) and channels % groups:
            raise ShapeError(f"{channels} channels do not divide into {groups} groups")
        for what, spec in (("scale", scale), ("bias", bias)):
            require_rank(spec, f"its {what}", 1)
            needed = self.scales(channels)
            same_size(spec.shape[0], needed, f"the length of its {what} and the one that it needs")
        return x.without_value()

    @in_float32
    def bind(self, x: Array, scale: Array, bias: Array, *, out: Array, scratch: Scratch) -> Step:
        rows = x.reshape(len(x) * int(self.groups(x.shape[1])), -1)
        normal = scratch(rows.shape, self.precision(x.dtype))
        planes = out.reshape(len(x), len(scale), -1)
        return in_order(
            bind_centring(rows, (1,), normal, statistic_of(rows, (1,), scratch), scratch),
            *self.divide_by_root_mean_square(normal, normal, scratch),
            call(np.multiply, normal.reshape(planes.shape), scale[:, None], planes),
            call(np.add, planes, bias[:, None], planes),
        )


@implements("InstanceNormalization")
class InstanceNormalization(ChannelNormalization):
    def groups(self, channels: Size) -> Size:
        return channels


@implements("GroupNormalization", since=18)
class GroupNormalization(ChannelNormalization):
    num_groups: int

    def prepare(self) -> None:
        if self.num_groups < 1:
            raise ModelError(f"num_groups must be positive, not {self.num_groups}")

    def groups(self, channels: Size) -> Size:
        return self.num_groups

    def scales(self, channels: Size) -> Size:
        return channels if self.opset >= 21 else self.num_groups


@implements("RMSNormalization", since=23)
class RMSNormalization(Stashing):
    axis: int = -1

    def determine_output_shape(self, x: TensorSpec, scale: TensorSpec) -> TensorSpec:
        require_floats(x)
        require_floats(scale)
        normalize_axis(self.axis, x.rank)
        if scale.rank > x.rank:
            raise ShapeError("its scale has more axes than its input")
        for size, scales in zip(x.shape[::-1], scale.shape[::-1], strict=False):
            if scales != 1:
                same_size(size, scales, "the sizes of the input and its scale")
        return x.with_dtype(scale.dtype)

    @in_float32
    def bind(self, x: Array, scale: Array, *, out: Array, scratch: Scratch) -> Step:
        rows = x.reshape(-1, math.prod(x.shape[self.axis :]))
        normal = scratch(rows.shape, self.precision(x.dtype))
        return in_order(
            *self.divide_by_root_mean_square(rows, normal, scratch),
            call(np.multiply, normal.reshape(x.shape), scale, out),
        )


@implements("LpNormalization")
class LpNormalization(Node):
    axis: int = -1
    p: Literal[1, 2] = 2

    overwritable = (0,)

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_floats(x)
        normalize_axis(self.axis, x.rank)
        return x.without_value()

    @in_float32
    def bind(self, x: Array, *, out: Array, scratch: Scratch) -> Step:
        terms, norm = scratch.like(x), statistic_of(x, (self.axis % x.ndim,), scratch)

        def step() -> None:
            (np.abs if self.p == 1 else np.square)(x, terms)
            np.add.reduce(terms, self.axis, FLOAT64, norm, keepdims=True)
            if self.p == 2:
                np.sqrt(norm, norm)
            norm[norm == 0] = np.inf
            np.divide(x, norm, out, dtype=out.dtype)

        return step


@implements("MeanVarianceNormalization")
class MeanVarianceNormalization(Node):
    epsilon: float = 1e-9  # added to the deviation, not to the variance
    axes: tuple[int, ...] = (0, 2, 3)
    across_channels: bool = False  # this and the next are from before opset 9
    normalize_variance: bool = True

    overwritable = (0,)

    def normalized_axes(self, rank: int) -> Axes:
        if self.across_channels or not self.axes:
            return tuple(range(rank))
        return tuple(sorted({normalize_axis(axis, rank) for axis in self.axes}))

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_floats(x)
        self.normalized_axes(x.rank)
        return x.without_value()

    @in_float32
    def bind(self, x: Array, *, out: Array, scratch: Scratch) -> Step:
        axes = self.normalized_axes(x.ndim)
        statistic = statistic_of(x, axes, scratch)
        centring = bind_centring(x, axes, out, statistic, scratch)
        if not self.normalize_variance:
            return centring
        return in_order(
            centring,
            bind_mean_square(out, axes, statistic, scratch),
            call(np.sqrt, statistic, statistic),
            call(np.add, statistic, self.epsilon, statistic),
            call(np.divide, out, statistic, out),
        )


@implements("LRN")
class LocalResponseNormalization(Node):
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0

    overwritable = (0,)

    def prepare(self) -> None:
        if self.size < 1:
            raise ModelError(f"size must be positive, not {self.size}")

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_floats(x)
        if x.rank < 2:
            raise ShapeError("its input needs batch and channel axes")
        return x.without_value()

    @in_float32
    def bind(self, x: Array, *, out: Array, scratch: Scratch) -> Step:
        squares, total, channels = scratch.like(x), scratch.like(x), x.shape[1]
        steps = [call(np.square, x, squares), copy(squares, total)]
        for distance in range(1, min(self.size // 2 + 1, channels)):
            lower, upper = total[:, :-distance], total[:, distance:]
            steps.append(call(np.add, lower, squares[:, distance:], lower))
            if distance <= (self.size - 1) // 2:
                steps.append(call(np.add, upper, squares[:, :-distance], upper))
        return in_order(
            *steps,
            call(np.multiply, total, self.alpha / self.size, total),
            call(np.add, total, self.bias, total),
            call(np.power, total, self.beta, total),
            call(np.divide, x, total, out),
        )
