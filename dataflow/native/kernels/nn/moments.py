"""The mean and variance of a line, without cancellation, and mostly in one pass."""

from __future__ import annotations

import math
from typing import NamedTuple

from dataflow.native.codegen.lines import At, Line
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Value
from tensor_map.dtypes import FLOAT64

_MOST_PASSES = 4  # flat data needs three; NaN would never settle


class Standardizer(NamedTuple):
    """`(x - centre) * factor + shift` has a mean of zero and a variance of one.

    `centre` is near the mean, and `shift` holds what is left of the mean, which may be less than
    the spacing of floats around `centre`.
    """

    centre: Value
    factor: Value
    shift: Value


def standardizer(row: Line, x: Tensor, epsilon: Value) -> Standardizer:
    """Sums the distances from a centre and their squares, starting with a centre of zero.

    The variance is the mean square less the squared mean. That cancels if the centre is further
    from the mean than one deviation, so the centre then moves to the mean for another pass.
    """
    k, dtype = row.k, x.dtype
    share = 1 / row.length.astype(FLOAT64)
    centre, next_centre = (k.variable(k.constant(0, dtype)) for _ in range(2))
    mean, variance = (k.variable(k.constant(0, FLOAT64)) for _ in range(2))
    passes_left = k.variable(_MOST_PASSES)

    def distance(at: At) -> Value:
        return x[at] - centre.value

    with k.while_(lambda: passes_left.value > 0):
        centre.value = next_centre.value
        total, squares = row.sums(distance, lambda at: distance(at) ** 2)
        mean.value = total * share
        variance.value = squares * share - mean.value * mean.value
        is_near = (mean.value * mean.value <= variance.value) & (squares < math.inf)
        for settles in k.either(is_near):
            passes_left.value = 0 if settles else passes_left.value - 1
            if not settles:
                moved = centre.value + mean.value.astype(dtype)
                next_centre.value = (abs(moved) < math.inf).where(moved, x[row.at(0)])
    factor = 1 / (variance.value.at_least(0).astype(dtype) + epsilon).apply("sqrt")
    return Standardizer(centre.value, factor, -mean.value.astype(dtype) * factor)
