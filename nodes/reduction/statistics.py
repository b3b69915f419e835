"""Sums and means for NumPy steps, which neither drift along a long axis nor cancel."""

from __future__ import annotations

import numpy as np

from nodes.node import Step
from nodes.support.steps import call, in_order
from tensor_map.dtypes import FLOAT64, Array
from tensor_map.memory.scratch import Scratch

Axes = tuple[int, ...]


def statistic_of(x: Array, axes: Axes, scratch: Scratch) -> Array:
    """A float64 temporary with size 1 on `axes`.

    NumPy sums pairwise only along a contiguous axis, so a float32 total would drift on others.
    """
    return scratch([1 if axis in axes else size for axis, size in enumerate(x.shape)], FLOAT64)


def bind_mean(x: Array, axes: Axes, mean: Array) -> Step:
    """`mean` comes from `statistic_of`."""
    return in_order(
        call(np.add.reduce, x, axes, FLOAT64, mean, keepdims=True),
        call(np.divide, mean, x.size // max(mean.size, 1), mean),
    )


def bind_centring(x: Array, axes: Axes, out: Array, mean: Array, scratch: Scratch) -> Step:
    """Fills `mean`, and `out` with `x - mean`. Equal elements give zero, however large they are."""
    steps = [bind_mean(x, axes, mean), call(np.subtract, x, mean, out)]
    if x.dtype == FLOAT64:  # no type is wider, so what rounding left of the mean is taken away too
        rest = scratch.like(mean)
        steps += [bind_mean(out, axes, rest), call(np.subtract, out, rest, out)]
        steps.append(call(np.add, mean, rest, mean))
    return in_order(*steps)


def bind_mean_square(x: Array, axes: Axes, mean_square: Array, scratch: Scratch) -> Step:
    squares = scratch.like(x)
    return in_order(call(np.square, x, squares), bind_mean(squares, axes, mean_square))


def bind_inverse_root(
    x: Array, axes: Axes, epsilon: float, inverse: Array, scratch: Scratch
) -> Step:
    """Fills `inverse` with `1 / sqrt(mean(x ** 2) + epsilon)`."""
    return in_order(
        bind_mean_square(x, axes, inverse, scratch),
        call(np.add, inverse, epsilon, inverse),
        call(np.sqrt, inverse, inverse),
        call(np.reciprocal, inverse, inverse),
    )
