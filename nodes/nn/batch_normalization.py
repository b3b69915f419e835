"""BatchNormalization."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nodes.elementwise.arithmetic import require_floats
from nodes.node import Node, Step
from nodes.reduction.statistics import (
    bind_centring,
    bind_mean_square,
    statistic_of,
)
from nodes.registry import implements
from nodes.support.steps import call, in_float32, in_order
from tensor_map.dtypes import Array
from tensor_map.errors import ModelError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.specs import TensorSpec


@implements("BatchNormalization")
class BatchNormalization(Node):
    epsilon: float = 1e-5
    momentum: float = 0.9
    training_mode: bool = False  # from opset 14; before, asking for the statistics means training
    spatial: bool = True  # before opset 9; without it, every position has its own statistics
    is_test: bool = False  # before opset 7
    consumed_inputs: tuple[int, ...] = ()  # before opset 6, and without meaning

    overwritable = (0,)

    def prepare(self) -> None:
        has_statistics = any(self.outputs[1:])
        if self.opset < 14:
            self._is_training = has_statistics and not self.is_test
        else:
            self._is_training = self.training_mode
        if has_statistics and not self._is_training:
            raise ModelError("it has outputs for statistics, which only training makes")

    @property
    def is_training(self) -> bool:
        return self._is_training

    def determine_output_shape(
        self,
        x: TensorSpec,
        scale: TensorSpec,
        bias: TensorSpec,
        mean: TensorSpec,
        variance: TensorSpec,
    ) -> tuple[TensorSpec, ...]:
        require_floats(x)
        if not x.rank:
            raise ShapeError("its input needs a batch axis")
        expected = (x.shape[1:2] if self.spatial else x.shape[1:]) or (1,)
        given = {"scale": scale, "bias": bias, "mean": mean, "variance": variance}
        for what, spec in given.items():
            if spec.rank != len(expected):
                raise ShapeError(f"its {what} has rank {spec.rank}; expected {len(expected)}")
            for pair in zip(expected, spec.shape, strict=True):
                same_size(*pair, f"the sizes of the input's channels and the {what}")
        statistics = (4 if self.opset < 14 else 2) if self.is_training else 0
        return x.without_value(), *[mean.without_value()] * statistics

    @in_float32
    def bind(
        self, x: Array, *parameters: Array, outputs: Sequence[Array | None], scratch: Scratch
    ) -> Step:
        out = scratch.like(x) if outputs[0] is None else outputs[0]
        rank = parameters[0].ndim
        scale, bias, mean, variance = (
            one.reshape(*one.shape, *[1] * (x.ndim - 1 - rank)) for one in parameters
        )
        axes = (0, *range(1 + rank, x.ndim))

        def rescale(variance: Array) -> None:
            factor = scale / np.sqrt(variance + self.epsilon)
            np.add(np.multiply(out, factor, out), bias, out)

        if not self.is_training:
            return in_order(call(np.subtract, x, mean, out), call(rescale, variance))
        batch_mean, batch_variance = statistic_of(x, axes, scratch), statistic_of(x, axes, scratch)

        def train() -> None:
            statistics = (
                mean * self.momentum + batch_mean * (1 - self.momentum),
                variance * self.momentum + batch_variance * (1 - self.momentum),
                batch_mean,
                1 / np.sqrt(batch_variance + self.epsilon),
            )
            rescale(batch_variance)
            for place, statistic in zip(outputs[1:], statistics, strict=False):
                if place is not None:
                    place[...] = statistic.reshape(place.shape)

        return in_order(
            bind_centring(x, axes, out, batch_mean, scratch),
            bind_mean_square(out, axes, batch_variance, scratch),
            train,
        )
