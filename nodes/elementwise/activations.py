"""Activation functions."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from nodes.elementwise.arithmetic import BROADCASTING_OPSET, Elementwise, require_floats
from nodes.elementwise.error_function import erf
from nodes.node import Step
from nodes.registry import implements
from nodes.support.axes import require_one_element
from nodes.support.steps import assign, call, copy, in_float32, in_order
from tensor_map.dtypes import BOOL, Array
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.specs import TensorSpec


class Activation(Elementwise):
    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_floats(x)
        return x.without_value()

    @in_float32
    def bind(self, x: Array, *, out: Array, scratch: Scratch) -> Step:
        return call(self.apply, x, out, scratch.like(x))

    def apply(self, x: Array, out: Array, spare: Array) -> None:
        raise NotImplementedError


def sigmoid(x: Array, out: Array) -> None:
    np.exp(np.multiply(x, -1, out), out)  # NumPy 2.4's `negative` misreads a strided column
    np.reciprocal(np.add(out, 1, out), out)


@implements("Relu")
class Relu(Elementwise):
    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        return x.without_value()

    def bind(self, x: Array, *, out: Array) -> Step:
        return call(np.maximum, x, np.zeros((), x.dtype), out=out)


@implements("Sigmoid")
class Sigmoid(Activation):
    def apply(self, x: Array, out: Array, spare: Array) -> None:
        sigmoid(x, out)


@implements("Swish")
class Swish(Activation):
    alpha: float = 1.0

    def apply(self, x: Array, out: Array, spare: Array) -> None:
        sigmoid(np.multiply(x, self.alpha, spare), spare)
        np.multiply(x, spare, out)


@implements("HardSigmoid")
class HardSigmoid(Activation):
    alpha: float = 0.2
    beta: float = 0.5

    def apply(self, x: Array, out: Array, spare: Array) -> None:
        np.clip(np.add(np.multiply(x, self.alpha, out), self.beta, out), 0, 1, out)


@implements("HardSwish")
class HardSwish(Activation):
    def apply(self, x: Array, out: Array, spare: Array) -> None:
        np.add(np.multiply(x, 1 / 6, spare), 0.5, spare)
        np.multiply(x, np.clip(spare, 0, 1, spare), out)


@implements("Elu")
class Elu(Activation):
    alpha: float = 1.0

    def apply(self, x: Array, out: Array, spare: Array) -> None:
        np.multiply(np.expm1(np.minimum(x, 0, out=spare), spare), self.alpha, spare)
        np.add(np.maximum(x, 0, out=out), spare, out)


@implements("Selu")
class Selu(Elu):
    alpha: float = 1.67326319217681884765625
    gamma: float = 1.05070102214813232421875

    def apply(self, x: Array, out: Array, spare: Array) -> None:
        super().apply(x, out, spare)
        out *= self.gamma


@implements("Celu")
class Celu(Activation):
    alpha: float = 1.0

    def apply(self, x: Array, out: Array, spare: Array) -> None:
        np.multiply(np.expm1(np.divide(x, self.alpha, spare), spare), self.alpha, spare)
        np.add(np.maximum(x, 0, out=out), np.minimum(spare, 0, out=spare), out)


@implements("Softplus")
class Softplus(Activation):
    def apply(self, x: Array, out: Array, spare: Array) -> None:
        np.logaddexp(x, 0, out)


@implements("Softsign")
class Softsign(Activation):
    def apply(self, x: Array, out: Array, spare: Array) -> None:
        np.divide(x, np.add(np.abs(x, spare), 1, spare), out)


@implements("Mish")
class Mish(Activation):
    def apply(self, x: Array, out: Array, spare: Array) -> None:
        np.multiply(x, np.tanh(np.logaddexp(x, 0, spare), spare), out)


def _scale_negatives(x: Array, slope: Array | float, out: Array, scratch: Scratch) -> Step:
    negative, scaled = scratch(x.shape, BOOL), scratch.like(out)
    return in_order(
        call(np.less, x, 0, negative),
        call(np.multiply, x, slope, scaled),
        copy(x, out),
        call(np.copyto, out, scaled, "no", negative),
    )


@implements("LeakyRelu")
class LeakyRelu(Activation):
    alpha: float = 0.01

    @in_float32
    def bind(self, x: Array, *, out: Array, scratch: Scratch) -> Step:
        return _scale_negatives(x, self.alpha, out, scratch)


@implements("PRelu", since=BROADCASTING_OPSET)
class PRelu(Elementwise):
    def determine_output_shape(self, x: TensorSpec, slope: TensorSpec) -> TensorSpec:
        return self.result(x, slope)

    @in_float32
    def bind(self, x: Array, slope: Array, *, out: Array, scratch: Scratch) -> Step:
        return _scale_negatives(x, slope, out, scratch)


@implements("Shrink")
class Shrink(Elementwise):
    bias: float = 0.0
    lambd: float = 0.5

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        return x.without_value()

    @in_float32
    def bind(self, x: Array, *, out: Array) -> Step:
        def shrunk() -> Array:
            return np.select([x < -self.lambd, x > self.lambd], [x + self.bias, x - self.bias])

        return assign(out, shrunk)


@implements("Erf")
class Erf(Elementwise):
    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        return x.without_value()

    @in_float32
    def bind(self, x: Array, *, out: Array, scratch: Scratch) -> Step:
        return erf(x, out, scratch)


@implements("Gelu")
class Gelu(Activation):
    approximate: Literal["none", "tanh"] = "none"

    @in_float32
    def bind(self, x: Array, *, out: Array, scratch: Scratch) -> Step:
        gate = scratch.like(x)
        if self.approximate == "tanh":
            curve = call(self._tanh_curve, x, gate)
        else:
            curve = in_order(call(np.multiply, x, math.sqrt(0.5), gate), erf(gate, gate, scratch))
        return in_order(
            curve,
            call(np.add, gate, 1, gate),
            call(np.multiply, gate, 0.5, gate),
            call(np.multiply, x, gate, out),
        )

    @staticmethod
    def _tanh_curve(x: Array, gate: Array) -> None:
        np.multiply(np.multiply(x, x, gate), 0.044715, gate)
        gate += 1
        gate *= x
        np.tanh(np.multiply(gate, math.sqrt(2 / math.pi), gate), gate)


@implements("Clip")
class Clip(Elementwise):
    min: float | None = None  # both are inputs from opset 11 on
    max: float | None = None

    overwritable = (0,)

    def determine_output_shape(
        self, x: TensorSpec, low: TensorSpec | None = None, high: TensorSpec | None = None
    ) -> TensorSpec:
        require_one_element(low, "min")
        require_one_element(high, "max")
        return x.without_value()

    def bind(
        self, x: Array, low: Array | None = None, high: Array | None = None, *, out: Array
    ) -> Step:
        steps: list[Step] = []
        for limit, given, fixed in ((np.maximum, low, self.min), (np.minimum, high, self.max)):
            if given is not None or fixed is not None:
                bound = np.array(fixed).astype(x.dtype) if given is None else given.reshape(())
                steps.append(call(limit, out if steps else x, bound, out=out))
        return in_order(*steps) if steps else copy(x, out)
