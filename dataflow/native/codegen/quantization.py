"""Between floats and the integers that stand for them, on a kernel's values."""

from __future__ import annotations

from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import ROUNDER
from nodes.elementwise.conversion import finite_range
from tensor_map.dtypes import FLOAT32, INT32


def encode(steps: Value, zero_point: Value) -> Value:
    """Rounds, shifts and saturates into the zero point's type. NaN gives the least integer."""
    zero = zero_point.astype(INT32)
    least, most = (bound - zero.astype(FLOAT32) for bound in finite_range(zero_point.dtype))
    steps = (steps > least).where(steps, least)
    steps = (steps < most).where(steps, most)
    return ((steps + ROUNDER).view(INT32) + zero).astype(zero_point.dtype)


def quantize(x: Value, scale: Value, zero_point: Value) -> Value:
    return encode(x / scale, zero_point)


def dequantize(x: Value, scale: Value, zero_point: Value) -> Value:
    return (x.astype(FLOAT32) - zero_point.astype(FLOAT32)) * scale
