"""The three transforms of Winograd's method along one axis.

A filter and a run of inputs are taken as polynomials, and multiplied at a few points: zero, pairs
of opposite numbers, and infinity. Those are the places of a transformed run, in that order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import multiply_add
from tensor_map.dtypes import Array

# By the number of places. These round least, and their products are exact in float32.
_PAIRS: dict[int, tuple[float, ...]] = {4: (1,), 6: (0.625, 1.5), 8: (1, 0.5, 2)}


class Transform(NamedTuple):
    """One place and one tap is no transform at all."""

    places: int
    taps: int

    @property
    def outputs(self) -> int:
        return self.places - self.taps + 1

    @property
    def errors(self) -> list[float]:
        """How much each output rounds, the worst being 1. The two at the ends round most."""
        return [1 if output in (0, self.outputs - 1) else 0.5 for output in range(self.outputs)]

    def of_filter(self) -> Array:
        """A matrix [places, taps]."""
        if self.places == 1:
            return np.ones((1, 1))
        points = [0, *(sign * point for point in _PAIRS[self.places] for sign in (1, -1))]
        rows = [
            point ** np.arange(self.taps) / np.prod([point - o for o in points if o != point])
            for point in points
        ]
        return np.array([*rows, np.eye(self.taps)[-1]])

    def of_inputs(self, inputs: Sequence[Value]) -> list[Value]:
        if self.places == 1:
            return list(inputs)
        pairs, even, odd = _PAIRS[self.places], inputs[::2], inputs[1::2]
        places = [_weighted(even, _vanishing_at(pairs))]
        for point in pairs:
            others = _vanishing_at([other for other in pairs if other != point])
            middle, swing = _weighted(even[1:], others), _weighted(odd[:-1], others)
            places += [_weighted([swing, middle], [sign * point, 1]) for sign in (1, -1)]
        return [*places, _weighted(odd, _vanishing_at(pairs))]

    def to_outputs(self, places: Sequence[Value]) -> list[Value]:
        if self.places == 1:
            return list(places)
        both = list(zip(places[1:-1:2], places[2:-1:2], strict=True))
        halves = [a + b for a, b in both], [a - b for a, b in both]
        outputs = []
        for power in range(self.outputs):
            ends = [places[0]] * (power == 0) + [places[-1]] * (power == self.outputs - 1)
            factors = [point**power for point in _PAIRS[self.places]] + [1] * len(ends)
            outputs.append(_weighted([*halves[power % 2], *ends], factors))
        return outputs


def _vanishing_at(points: Sequence[float]) -> list[float]:
    """The coefficients of the product of every x² - point², in rising powers of x²."""
    return list(map(float, np.atleast_1d(np.poly(np.square(points)))[::-1]))


def _weighted(values: Sequence[Value], factors: Sequence[float]) -> Value:
    (value, factor), *others = sorted(zip(values, factors, strict=True), key=lambda p: p[1] != 1)
    total = value if factor == 1 else value * factor
    for value, factor in others:
        if abs(factor) == 1:
            total = total + value if factor > 0 else total - value
        else:
            total = multiply_add(value, factor, total)
    return total
