"""Functions on a kernel's floats. NaN stays NaN. float32 has polynomials; float64 calls C."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from dataflow.native.codegen.values import Operand, Value, alike, intrinsic, type_of
from nodes.elementwise.error_function import ERF_LIMIT, ERF_P, ERF_Q
from tensor_map.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64

# Coefficients run from the lowest power up.
_EXP = (1.0, 1.0, 0.499999935, 0.166665207, 0.0416683867, 0.00836871256, 0.00138146767)
_TANH_P = (1.0, 0.133797213, 0.00349403778, 2.05835295e-05, 1.33191325e-08)
_TANH_Q = (1.0, 0.467130363, 0.025871085, 0.000328309776, 7.76204558e-07)
_TANH_LIMIT = 9.1
_LOG_2_HIGH = 0.693359375  # few enough bits that its multiples are exact
_ROOT_OF_HALF_BITS = 0x3F3504F3
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(1, 7))
_SINE_LIMIT = 2.0**20  # beyond it the C library reduces the angle
_PI_HIGH = round(math.pi * 2**28) / 2**28  # few enough bits that its multiples are exact
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)  # the sine is what the float lacks of pi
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
        return x.apply("exp")
    x = x.at_least(-87.5).at_most(89.0) if may_overflow else x.at_least(-87.5)
    rest, half_scale = _reduced(x)
    return polynomial(rest, [2 * coefficient for coefficient in _EXP]) * half_scale


def exp_minus_one(x: Value) -> Value:
    """For x up to zero, and accurate near it."""
    if x.dtype != FLOAT32:
        half = tanh(x * 0.5)
        return 2 * half / (1 - half)
    rest, half_scale = _reduced(x.at_least(-20.0))
    scale = half_scale + half_scale
    return multiply_add(polynomial(rest, _EXP[1:]), rest * scale, scale - 1)


def _reduced(x: Value) -> tuple[Value, Value]:
    """r near zero and half a power of two s, where exp(x) = 2 s exp(r)."""
    shifted = multiply_add(x, 1 / math.log(2), ROUNDER + 126)
    twos = shifted - (ROUNDER + 126)
    rest = multiply_add(twos, _LOG_2_HIGH - math.log(2), multiply_add(twos, -_LOG_2_HIGH, x))
    return rest, (shifted.view(INT32) << 23).view(FLOAT32)  # the whole would overflow too early


def log_one_plus(x: Value) -> Value:
    """For x from 0 to 1, as 2 artanh(x / (2 + x))."""
    ratio, terms = x / (x + 2), 7 if x.dtype == FLOAT32 else 17
    return ratio * polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(terms)])


def log(x: Value) -> Value:
    """In float32, from x = m 2^n with m between the roots of a half and of two."""
    if x.dtype != FLOAT32:
        return x.apply("log")
    is_tiny = x < 2.0**-126
    bits = is_tiny.where(x * 2.0**23, x).view(INT32) - _ROOT_OF_HALF_BITS
    twos = (bits >> 23).astype(FLOAT32)
    twos = is_tiny.where(twos - 23, twos)
    rest = ((bits & 2**23 - 1) + _ROOT_OF_HALF_BITS).view(FLOAT32) - 1
    ratio = rest / (rest + 2)
    series = ratio * ratio * polynomial(ratio * ratio, [2 / n for n in (3, 5, 7, 9)])
    near_one = multiply_add(ratio, series - rest, rest)  # 2 ratio is rest - ratio rest
    result = multiply_add(
        twos, _LOG_2_HIGH, multiply_add(twos, math.log(2) - _LOG_2_HIGH, near_one)
    )
    special = (x == 0).where(-math.inf, (x < 0).where(math.nan, x))
    return ((x > 0) & (x < math.inf)).where(result, special)


def sine(x: Value, name: str = "sin") -> Value:
    """Or, by name, the cosine. float32 is reduced by whole half turns, in float64."""
    if x.dtype != FLOAT32:
        return x.apply(name)
    wide, phase = x.astype(FLOAT64), 0.5 if name == "cos" else 0.0
    shifted = multiply_add(wide, 1 / math.pi, phase) + _WIDE_ROUNDER
    turns = shifted - _WIDE_ROUNDER - phase
    rest = multiply_add(turns, -_PI_LOW, multiply_add(turns, -_PI_HIGH, wide)).astype(FLOAT32)
    square = rest * rest
    near = multiply_add(rest * square, polynomial(square, _SINE), rest).at_least(-1).at_most(1)
    near = (near.view(INT32) ^ shifted.view(INT64).astype(INT32) << 31).view(FLOAT32)
    is_far, emit = abs(x) > _SINE_LIMIT, x.emit
    before = emit.block
    with emit.if_then(across(is_far, Value.__or__).raw, likely=False):
        mended, inside = is_far.where(x.apply(name), near), emit.block
    result = emit.phi(near.raw.type)
    result.add_incoming(near.raw, before)
    result.add_incoming(mended.raw, inside)
    return x.like(result)


def sigmoid(x: Value) -> Value:
    return 1 / (exp(-x) + 1)


def tanh(x: Value) -> Value:
    return _odd_ratio(x, _TANH_LIMIT, _TANH_P, _TANH_Q) if x.dtype == FLOAT32 else x.apply("tanh")


def erf(x: Value) -> Value:
    """For float32 alone."""
    return _odd_ratio(x, ERF_LIMIT, ERF_P, ERF_Q)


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


def _odd_ratio(x: Value, limit: float, above: Sequence[float], below: Sequence[float]) -> Value:
    x = x.at_least(-limit).at_most(limit)
    square = x * x
    return (x * polynomial(square, above) / polynomial(square, below)).at_least(-1).at_most(1)
