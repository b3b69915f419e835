"""The error function on arrays, which NumPy lacks."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from nodes.node import Step
from nodes.support.steps import call
from tensor_map.dtypes import FLOAT32, FLOAT64, INT64, Array
from tensor_map.memory.scratch import Scratch

# erf(x) = x P(x²) / Q(x²) within 4e-7, relatively, on [-ERF_LIMIT, ERF_LIMIT]; lowest power first.
ERF_LIMIT = 4.0
ERF_P = (1.12837911, 0.190594465, 0.0527693965, 0.00377258123, 0.000284844427, 2.04602452e-06)
ERF_Q = (1.0, 0.502242684, 0.114183016, 0.0149832601, 0.00116386567, 3.80477904e-05)

_POINTS_PER_UNIT = 64
_TABLE_LIMIT = 6
_TAYLOR_TERMS = 9


def erf(x: Array, out: Array, scratch: Scratch) -> Step:
    if x.dtype == FLOAT32:
        return call(_rational, x, out, scratch.like(x), scratch.like(x))
    wide = (scratch(x.shape, FLOAT64) for _ in range(3))
    return call(_from_table, x, out, scratch(x.shape, INT64), *wide)


def _rational(x: Array, out: Array, square: Array, total: Array) -> None:
    np.clip(x, -ERF_LIMIT, ERF_LIMIT, out)
    np.multiply(out, out, square)
    for coefficients, apply in ((ERF_P, np.multiply), (ERF_Q, np.divide)):
        total[...] = coefficients[-1]
        for coefficient in coefficients[-2::-1]:
            total *= square
            total += coefficient
        apply(out, total, out)
    np.clip(out, -1, 1, out)


def _from_table(x: Array, out: Array, index: Array, step: Array, term: Array, total: Array) -> None:
    np.clip(x, -_TABLE_LIMIT, _TABLE_LIMIT, step, dtype=FLOAT64)
    np.rint(np.multiply(step, _POINTS_PER_UNIT, term), term)
    np.add(term, _TABLE_LIMIT * _POINTS_PER_UNIT, index, casting="unsafe")
    step -= np.divide(term, _POINTS_PER_UNIT, term)
    total[...] = 0
    for coefficients in _taylor_table()[::-1]:
        total *= step
        total += coefficients.take(index, None, term, "clip")
    out[...] = total


@cache
def _taylor_table() -> Array:
    """Row n holds erf's nth derivative over n factorial at each point, by Hermite's recurrence."""
    points = np.linspace(-_TABLE_LIMIT, _TABLE_LIMIT, 2 * _TABLE_LIMIT * _POINTS_PER_UNIT + 1)
    rows = [np.array([math.erf(point) for point in points])]
    before, derivative = np.zeros_like(points), 2 / math.sqrt(math.pi) * np.exp(-(points**2))
    for n in range(1, _TAYLOR_TERMS):
        rows.append(derivative / math.factorial(n))
        before, derivative = derivative, -2 * points * derivative - 2 * (n - 1) * before
    return np.array(rows)
