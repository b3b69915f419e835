"""Softmax, LogSoftmax and Hardmax."""

from __future__ import annotations

import math

import numpy as np

from nodes.elementwise.arithmetic import require_floats
from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import normalize_axis
from nodes.support.steps import call, in_float32
from tensor_map.dtypes import BOOL, FLOAT64, Array
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.specs import TensorSpec

_SHORT = 64


def _sum(x: Array, axis: int, total: Array) -> Array:
    """NumPy sums pairwise only along a contiguous axis. Along a long strided one it would drift."""
    if x.shape[axis] <= _SHORT or x.strides[axis] == x.itemsize:
        np.add.reduce(x, axis, out=total, keepdims=True)
    else:
        total[...] = np.add.reduce(x, axis, FLOAT64, keepdims=True)
    return total


def softmax(x: Array, axis: int, out: Array, spare: Array) -> None:
    """`spare` has size 1 on `axis`."""
    np.maximum.reduce(x, axis, out=spare, keepdims=True)
    np.exp(np.subtract(x, spare, out), out)
    np.divide(out, _sum(out, axis, spare), out)


def _log_softmax(x: Array, out: Array, spare: Array, powers: Array, at_peak: Array) -> None:
    """The peak's 1 stays out of the sum, or it would swallow a log-probability near zero."""
    np.subtract(x, np.maximum.reduce(x, 1, out=spare, keepdims=True), out)
    np.subtract(np.exp(out, powers), np.equal(out, 0, at_peak), powers)
    _sum(powers, 1, spare)
    spare += at_peak.sum(1, keepdims=True) - 1
    np.subtract(out, np.log1p(spare, spare), out)


def _hardmax(x: Array, out: Array) -> None:
    first = x.argmax(1, keepdims=True)
    out[...] = 0
    np.put_along_axis(out, first, 1, 1)


@implements("Softmax", "LogSoftmax", "Hardmax", since=13)
class Softmax(Node):
    axis: int = -1

    overwritable = (0,)

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_floats(x)
        normalize_axis(self.axis, x.rank)
        return x.without_value()

    def folded(self, shape: tuple[int, ...]) -> tuple[int, int, int]:
        """The shape as three sizes, of which the middle one is normalised over."""
        axis = self.axis % len(shape)
        return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])

    @in_float32
    def bind(self, x: Array, *, out: Array, scratch: Scratch) -> Step:
        outer, _, inner = shape = self.folded(x.shape)
        x, out, spare = x.reshape(shape), out.reshape(shape), scratch((outer, 1, inner), x.dtype)
        if self.op_type == "LogSoftmax":
            return call(_log_softmax, x, out, spare, scratch.like(x), scratch(shape, BOOL))
        return (
            call(softmax, x, 1, out, spare) if self.op_type == "Softmax" else call(_hardmax, x, out)
        )


@implements("Softmax", "LogSoftmax", "Hardmax")
class FlatteningSoftmax(Softmax):
    """Before opset 13, it runs over `axis` and all later axes together."""

    axis: int = 1

    def folded(self, shape: tuple[int, ...]) -> tuple[int, int, int]:
        return math.prod(shape[: self.axis]), math.prod(shape[self.axis :]), 1
