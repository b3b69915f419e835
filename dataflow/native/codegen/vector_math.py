"""Functions on a kernel's floats. NaN stays NaN. `elementary.py` builds on these."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from dataflow.native.codegen.values import WORD, Operand, Value, alike, intrinsic, type_of
from nodes.elementwise.error_function import ERF_LIMIT, ERF_P, ERF_Q
from tensor_map.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64
from tensor_map.process.uninterrupted import imported

# Coefficients run from the lowest power up.
_EXP = (1.0, 1.0, 0.499999935, 0.166665207, 0.0416683867, 0.00836871256, 0.00138146767)
_TANH_P = (1.0, 0.133797213, 0.00349403778, 2.05835295e-05, 1.33191325e-08)
_TANH_Q = (1.0, 0.467130363, 0.025871085, 0.000328309776, 7.76204558e-07)
_TANH_LIMIT = 9.1
_LOG_2_HIGH = 0.693359375  # few enough bits that its multiples are exact
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH + 2.3190468138462996e-17  # the last is what the float lacks
_WIDE_EXP = tuple(1 / math.factorial(n) for n in range(14))
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(1, 11))
_SINE_LIMIT = 2.0**20  # beyond it the C library reduces the angle
_PI_HIGH = round(math.pi * 2**28) / 2**28  # few enough bits that its multiples are exact
_PI_MIDDLE = math.pi - _PI_HIGH  # and so are its multiples
_PI_LOW = math.sin(math.pi)  # what the float lacks of pi
_LEAST_REST = 2.0**-50  # of an angle, below which those three parts are too few
_WIDE_ERF = tuple(
    2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(18)
)
_TAIL_SCALE, _TAIL_SHIFT = 9.6, -2.2
_WIDE_ROUNDER = 1.5 * 2**52
ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer, ties to even, in the low bits


def multiply_add(a: Operand, b: Operand, c: Operand) -> Value:
    first, *others = alike(a, b, c)
    return first.apply("fmuladd", *others) if first.dtype.kind == "f" else first * b + c


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = multiply_add(x, coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        total = multiply_add(total, x, coefficient)
    return total


def exp(x: Value, may_overflow: bool = True) -> Value:
    """In float32, results under 2e-38 become zero."""
    if x.dtype != FLOAT32:
        return wide_exp(x)
    x = x.at_least(-87.5).at_most(89.0) if may_overflow else x.at_least(-87.5)
    rest, half_scale = _reduced(x)
    return polynomial(rest, [2 * coefficient for coefficient in _EXP]) * half_scale


def wide_exp(x: Value, terms: int = len(_WIDE_EXP)) -> Value:
    """In float64. The power of two comes in two halves, so that each is a normal float."""
    rest, twos = _wide_reduced(x.at_least(-746.0).at_most(710.0))
    half = multiply_add(twos, 0.5, _WIDE_ROUNDER) - _WIDE_ROUNDER
    return polynomial(rest, _WIDE_EXP[:terms]) * _two_to(half) * _two_to(twos - half)


def _wide_reduced(x: Value) -> tuple[Value, Value]:
    """r near zero and a whole n, where exp(x) = 2^n exp(r)."""
    twos = multiply_add(x, 1 / math.log(2), _WIDE_ROUNDER) - _WIDE_ROUNDER
    return multiply_add(twos, -_LOG_2_LOW, multiply_add(twos, -_LOG_2_HIGH, x)), twos


def _two_to(whole: Value) -> Value:
    return ((whole + (_WIDE_ROUNDER + 1023)).view(INT64) << 52).view(FLOAT64)


def exp_minus_one(x: Value) -> Value:
    """For x up to zero, and accurate near it."""
    if x.dtype != FLOAT32:
        rest, twos = _wide_reduced(x.at_least(-40.0))
        scale = _two_to(twos)
        return multiply_add(polynomial(rest, _WIDE_EXP[1:]), rest * scale, scale - 1)
    rest, half_scale = _reduced(x.at_least(-20.0))
    scale = half_scale + half_scale
    return multiply_add(polynomial(rest, _EXP[1:]), rest * scale, scale - 1)


def _reduced(x: Value) -> tuple[Value, Value]:
    """r near zero and half a power of two s, where exp(x) = 2 s exp(r)."""
    shifted = multiply_add(x, 1 / math.log(2), ROUNDER + 126)
    twos = shifted - (ROUNDER + 126)
    rest = multiply_add(twos, _LOG_2_HIGH - math.log(2), multiply_add(twos, -_LOG_2_HIGH, x))
    return rest, (shifted.view(INT32) << 23).view(FLOAT32)  # the whole would overflow too early


def log_of_one_plus_fraction(x: Value) -> Value:
    """For x from 0 to 1, as 2 artanh(x / (2 + x))."""
    ratio, terms = x / (x + 2), 7 if x.dtype == FLOAT32 else 17
    return ratio * polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(terms)])


def log_of_one_plus(x: Value) -> Value:
    """For any x. The quotient is what the logarithm lost when 1 + x was rounded."""
    whole = x + 1
    is_finite = (whole > 0) & (whole < math.inf)
    return log(whole) + is_finite.where((x - (whole - 1)) / whole, 0)


def log(x: Value, terms: int | None = None) -> Value:
    """From x = m 2^n with m between the roots of a half and of two. Few `terms` give few digits."""
    limits, integers = np.finfo(x.dtype), INT32 if x.dtype == FLOAT32 else INT64
    digits, root_of_half = limits.nmant, int(np.array(math.sqrt(0.5), x.dtype).view(integers))
    terms = terms or (4 if x.dtype == FLOAT32 else 10)
    is_tiny = x < float(limits.tiny)
    bits = is_tiny.where(x * 2.0**digits, x).view(integers) - root_of_half
    twos = (bits >> digits).astype(INT32).astype(x.dtype)
    twos = is_tiny.where(twos - digits, twos)
    rest = ((bits & 2**digits - 1) + root_of_half).view(x.dtype) - 1
    ratio = rest / (rest + 2)
    series = ratio**2 * polynomial(ratio**2, [2 / (2 * n + 3) for n in range(terms)])
    near_one = multiply_add(ratio, series - rest, rest)  # 2 ratio is rest - ratio rest
    result = multiply_add(twos, _LOG_2_HIGH, multiply_add(twos, _LOG_2_LOW, near_one))
    special = (x == 0).where(-math.inf, (x < 0).where(math.nan, x))
    return ((x > 0) & (x < math.inf)).where(result, special)


def sine(x: Value, name: str = "sin") -> Value:
    """Or, by name, the cosine. The angle is reduced by whole half turns, in float64."""
    wide, phase = x.astype(FLOAT64), 0.5 if name == "cos" else 0.0
    shifted = multiply_add(wide, 1 / math.pi, phase) + _WIDE_ROUNDER
    turns = shifted - _WIDE_ROUNDER - phase
    rough, is_rare = multiply_add(turns, -_PI_HIGH, wide), abs(x) > _SINE_LIMIT
    if x.dtype == FLOAT32:
        rest = multiply_add(turns, -(_PI_MIDDLE + _PI_LOW), rough).astype(FLOAT32)
        near, integers = multiply_add(rest**3, polynomial(rest**2, _SINE[:6]), rest), INT32
    else:
        exact = multiply_add(turns, -_PI_MIDDLE, rough)
        rest = multiply_add(turns, -_PI_LOW, exact)
        lost = multiply_add(turns, -_PI_LOW, exact - rest)  # as `rest` was rounded
        lost *= multiply_add(rest**2, -0.4, 1)  # nearly its cosine
        near, integers = multiply_add(rest**3, polynomial(rest**2, _SINE), lost) + rest, INT64
        is_rare |= abs(rest) < abs(x) * _LEAST_REST
    near = near.at_least(-1).at_most(1)
    signs = shifted.view(INT64).astype(integers) << 8 * integers.itemsize - 1
    near = (near.view(integers) ^ signs).view(x.dtype)
    if name == "sin":
        near = (x == 0).where(x, near)  # with its sign
    return mended(near, is_rare, lambda: x.apply(name))


def mended(usual: Value, is_rare: Value, slowly: Callable[[], Value]) -> Value:
    """`slowly()` in the lanes that are rare. It runs only if there is one."""
    emit = usual.emit
    has_rare, before = across(is_rare, Value.__or__), emit.block
    with emit.if_then(has_rare.raw, likely=False):
        mixed, inside = is_rare.where(slowly(), usual), emit.block
    result = emit.phi(usual.raw.type)
    result.add_incoming(usual.raw, before)
    result.add_incoming(mixed.raw, inside)
    return usual.like(result)


def sigmoid(x: Value) -> Value:
    return 1 / (exp(-x) + 1)


def tanh(x: Value) -> Value:
    if x.dtype == FLOAT32:
        return _odd_ratio(x, _TANH_LIMIT, _TANH_P, _TANH_Q)
    below = exp_minus_one(abs(x) * -2)
    return (below / (below + 2)).apply("copysign", x)


def erf(x: Value) -> Value:
    if x.dtype == FLOAT32:
        return _odd_ratio(x, ERF_LIMIT, ERF_P, ERF_Q)
    size = abs(x).at_most(6)
    tail = exp(-(size**2)) * polynomial(_TAIL_SCALE / (size + 2) + _TAIL_SHIFT, _erf_tail())
    return (size < 1).where(size * polynomial(size**2, _WIDE_ERF), 1 - tail).apply("copysign", x)


@functools.cache
def _erf_tail() -> list[float]:
    """erfc(x) exp(x^2) for x from 1 to 6, as a polynomial in a variable that runs from 1 to -1."""
    chebyshev = imported("numpy.polynomial.chebyshev")

    def scaled(variables: Any) -> Any:
        points = _TAIL_SCALE / (variables - _TAIL_SHIFT) - 2
        return np.array([math.erfc(x) * math.exp(x * x) for x in points])

    return list(map(float, chebyshev.cheb2poly(chebyshev.chebinterpolate(scaled, 17))))


def maximum(a: Value, b: Value) -> Value:
    """NaN if either is."""
    return ((a > b) | (a != a)).where(a, b)


def minimum(a: Value, b: Value) -> Value:
    return ((a < b) | (a != a)).where(a, b)


def across(
    vector: Value, combine: Callable[[Value, Value], Value] = Value.__add__, lanes: int = 1
) -> Value:
    """All lanes combined into one scalar, or into a vector of fewer `lanes`."""
    while vector.lanes > max(lanes, 2):
        numbers = list(range(vector.lanes))
        half = len(numbers) // 2
        vector = combine(vector.shuffle(numbers[:half]), vector.shuffle(numbers[half:]))
    return vector if vector.lanes == lanes else combine(vector.lane(0), vector.lane(1))


def any_lane(mask: Value) -> Value:
    if mask.lanes == 1:
        return mask
    raw = intrinsic(mask.emit, f"llvm.vector.reduce.or.{mask.suffix}", type_of(BOOL), mask.raw)
    return Value(mask.emit, raw, BOOL)


def lane_bits(mask: Value) -> Value:
    """An integer whose bit n is lane n, for a mask of fewer than 64 lanes."""
    packed = mask.emit.bitcast(mask.raw, ir.IntType(mask.lanes))
    return Value(mask.emit, mask.emit.zext(packed, WORD), INT64)


def _odd_ratio(x: Value, limit: float, above: Sequence[float], below: Sequence[float]) -> Value:
    x = x.at_least(-limit).at_most(limit)
    square = x * x
    return (x * polynomial(square, above) / polynomial(square, below)).at_least(-1).at_most(1)
