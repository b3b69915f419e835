"""The optimizers of the ai.onnx.preview.training domain."""

from __future__ import annotations

import math
from typing import ClassVar, Literal

import numpy as np

from nodes.elementwise.arithmetic import require_floats
from nodes.node import Node
from nodes.registry import implements
from nodes.support.axes import require_one_element
from tensor_map.dtypes import Array
from tensor_map.errors import ShapeError
from tensor_map.sizes.assumptions import broadcast_shapes
from tensor_map.sizes.specs import TensorSpec

TRAINING_DOMAIN = "ai.onnx.preview.training"


class Optimizer(Node):
    """Its tensors are all the weights, then all their gradients, then each kind of state."""

    norm_coefficient: float = 0.0

    states: ClassVar[int] = 1

    def determine_output_shape(
        self, rate: TensorSpec, count: TensorSpec, *tensors: TensorSpec
    ) -> tuple[TensorSpec, ...]:
        require_one_element(rate, "the learning rate")
        require_one_element(count, "the update count")
        weights, left_over = divmod(len(tensors), 2 + self.states)
        if left_over or not weights:
            raise ShapeError(f"its {len(tensors)} tensors are not groups of {2 + self.states}")
        specs = []
        for index, weight in enumerate(tensors[:weights]):
            require_floats(weight)
            shapes = [spec.shape for spec in tensors[index::weights]]
            specs.append(weight.with_shape(broadcast_shapes(*shapes)))
        return tuple(specs) * (1 + self.states)

    def compute(self, rate: Array, count: Array, *tensors: Array) -> tuple[Array, ...]:
        weights, results = len(tensors) // (2 + self.states), []
        for index in range(weights):
            x, gradient, *states = np.broadcast_arrays(*tensors[index::weights])
            gradient = gradient + self.norm_coefficient * x
            updated = self.update(rate.item(), count.item(), x, gradient, *states)
            results.append([np.asarray(one, x.dtype) for one in updated])
        return tuple(one for kind in zip(*results, strict=True) for one in kind)

    def update(self, rate: float, count: int, *tensors: Array) -> tuple[Array, ...]:
        """One weight and its states after the update, from it, its gradient and its states."""
        raise NotImplementedError


@implements("Adagrad", domain=TRAINING_DOMAIN)
class Adagrad(Optimizer):
    decay_factor: float = 0.0
    epsilon: float = 1e-6

    def update(self, rate: float, count: int, *tensors: Array) -> tuple[Array, ...]:
        x, gradient, squares = tensors
        squares = squares + gradient * gradient
        rate /= 1 + count * self.decay_factor
        return x - rate * gradient / (np.sqrt(squares) + self.epsilon), squares


@implements("Adam", domain=TRAINING_DOMAIN)
class Adam(Optimizer):
    alpha: float = 0.9
    beta: float = 0.999
    epsilon: float = 1e-6
    norm_coefficient_post: float = 0.0

    states = 2

    def update(self, rate: float, count: int, *tensors: Array) -> tuple[Array, ...]:
        x, gradient, mean, squares = tensors
        mean = self.alpha * mean + (1 - self.alpha) * gradient
        squares = self.beta * squares + (1 - self.beta) * gradient * gradient
        if count > 0:
            rate *= math.sqrt(1 - self.beta**count) / (1 - self.alpha**count)
        x = x - rate * mean / (np.sqrt(squares) + self.epsilon)
        return (1 - self.norm_coefficient_post) * x, mean, squares


@implements("Momentum", domain=TRAINING_DOMAIN)
class Momentum(Optimizer):
    alpha: float
    beta: float
    mode: Literal["standard", "nesterov"]

    def update(self, rate: float, count: int, *tensors: Array) -> tuple[Array, ...]:
        x, gradient, momentum = tensors
        momentum = self.alpha * momentum + (self.beta if count > 0 else 1) * gradient
        direction = momentum if self.mode == "standard" else gradient + self.alpha * momentum
        return x - rate * direction, momentum
