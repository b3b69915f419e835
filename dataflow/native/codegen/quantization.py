"""Between floats and the integers that stand for them, on a kernel's values."""

from __future__ import annotations

from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import ROUNDER
from nodes.elementwise.conversion import finite_range
from tensor_map.dtypes import FLOAT32, INT32


def encode(steps: Value, zero_point: Value) -> Value:
    """Rounds, shifts and saturates into the zero point's type. NaN gives the least integer."""
    rounded = (_saturated(steps, zero_point) + ROUNDER).view(INT32)
    return rounded.astype(zero_point.dtype) + zero_point


def round_steps(steps: Value, zero_point: Value) -> Value:
    """`encode`'s code less the zero point, as a float."""
    return _saturated(steps, zero_point) + ROUNDER - ROUNDER


def quantize(x: Value, scale: Value, zero_point: Value) -> Value:
    return encode(x / scale, zero_point)


def dequantize(x: Value, scale: Value, zero_point: Value) -> Value:
    return (x.astype(FLOAT32) - zero_point.astype(FLOAT32)) * scale


def _saturated(steps: Value, zero_point: Value) -> Value:
    least, most = (bound - zero_point.astype(FLOAT32) for bound in finite_range(zero_point.dtype))
    steps = (steps > least).where(steps, least)
    return (steps < most).where(steps, most)
