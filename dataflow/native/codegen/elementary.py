"""Powers, remainders, and the trigonometric and hyperbolic functions, on `vector_math`."""

from __future__ import annotations

import math

from dataflow.native.codegen.values import Value, alike
from dataflow.native.codegen.vector_math import (
    exp,
    exp_minus_one,
    log,
    log_of_one_plus,
    mended,
    multiply_add,
    polynomial,
    sine,
    wide_exp,
)
from tensor_map.dtypes import FLOAT32, FLOAT64

_HUGE = 2.0**60  # 1 is nothing beside it, and its square is still a float32


def power(base: Value, exponent: Value) -> Value:
    """As C's `pow`, which float64 calls. float32 goes through logarithms in float64."""
    x, y = alike(base, exponent)
    if x.dtype != FLOAT32:
        return x.apply("pow", y)
    logarithm = log(abs(x).astype(FLOAT64), terms=5) * y.astype(FLOAT64)
    size = ((y == 0) | (abs(x) == 1) & (y == y)).where(1, wide_exp(logarithm, 9).astype(FLOAT32))
    is_whole, half = y.apply("floor") == y, y * 0.5
    signed = (is_whole & (half.apply("floor") != half)).where(size.apply("copysign", x), size)
    is_complex = (x < 0) & (x > -math.inf) & ~is_whole
    return (x == 1).where(1, is_complex.where(math.nan, signed))


def remainder(dividend: Value, divisor: Value) -> Value:
    """As C's `fmod`. For float32 it is exact in float64, unless the quotient is vast."""
    a, b = alike(dividend, divisor)
    if a.dtype != FLOAT32:
        return a % b
    times = (a.astype(FLOAT64) / b.astype(FLOAT64)).apply("trunc")
    rest = (a.astype(FLOAT64) - times * b.astype(FLOAT64)).astype(FLOAT32).apply("copysign", a)
    return mended(rest, (abs(times) > 2.0**27) | (abs(b) == math.inf), lambda: a % b)


def tan(x: Value) -> Value:
    return sine(x) / sine(x, "cos")


def atan(x: Value) -> Value:
    """By its series, around the nearest of the angles 0, 45 and 90 degrees."""
    size = abs(x)
    is_steep, is_flat = size > math.tan(3 * math.pi / 8), size < math.tan(math.pi / 8)
    above = is_flat.where(size, is_steep.where(-1, size - 1))
    below = is_flat.where(1, is_steep.where(size, size + 1))
    rest, terms = above / below, 10 if x.dtype == FLOAT32 else 21
    series = polynomial(rest**2, [(-1) ** n / (2 * n + 1) for n in range(terms)])
    eighths = (~is_flat).astype(x.dtype) + is_steep.astype(x.dtype)
    return multiply_add(rest, series, eighths * (math.pi / 4)).apply("copysign", x)


def asin(x: Value) -> Value:
    return atan(x / ((1 - x) * (1 + x)).apply("sqrt"))


def acos(x: Value) -> Value:
    return 2 * atan(((1 - x) / (1 + x)).apply("sqrt"))


def exp_minus_one_anywhere(x: Value) -> Value:
    below = exp_minus_one(-abs(x))
    return (x > 0).where(-below * exp(x), below).apply("copysign", x)


def sinh(x: Value) -> Value:
    root = exp(abs(x) * 0.5)  # the whole would overflow too early
    return (exp_minus_one(abs(x) * -2) * 0.5 * root * root).apply("copysign", x)


def cosh(x: Value) -> Value:
    root = exp(abs(x) * 0.5)
    return root * 0.5 * root + 0.5 / root**2


def asinh(x: Value) -> Value:
    size = abs(x)
    return _log_beyond_one(size, size + size**2 / ((size**2 + 1).apply("sqrt") + 1)).apply(
        "copysign", x
    )


def acosh(x: Value) -> Value:
    return (x < 1).where(math.nan, _log_beyond_one(x, x - 1 + ((x - 1) * (x + 1)).apply("sqrt")))


def _log_beyond_one(x: Value, beyond: Value) -> Value:
    """log(1 + beyond), where that tends to log(2 x)."""
    is_huge = x > _HUGE
    return log_of_one_plus(is_huge.where(x, beyond)) + is_huge.astype(x.dtype) * math.log(2)


def atanh(x: Value) -> Value:
    size = abs(x)
    return (log_of_one_plus(2 * size / (1 - size)) * 0.5).apply("copysign", x)
