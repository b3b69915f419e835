"""Conversions to and from float16 and bfloat16, which kernels store but never compute in.

LLVM is asked to convert only where the processor has an instruction for it. Elsewhere it would
call a runtime library that the process may lack.
"""

from __future__ import annotations

from llvmlite import ir

from dataflow.native.codegen.target import host
from dataflow.native.codegen.values import Value, type_of
from tensor_map.dtypes import FLOAT16, FLOAT32, FLOAT64, INT16, INT32, DType
from tensor_map.narrow_dtypes import BFLOAT16, HALVES

_FRACTION = 23  # bits of a float32
_DROPPED = 13  # of those, the ones that float16 lacks
_REBIAS = (127 - 15) << _FRACTION
_LEAST_NORMAL = (127 - 14) << _FRACTION  # float16's, as a float32's bits
_OVERFLOW = (127 + 16) << _FRACTION


def convert(value: Value, dtype: DType) -> Value:
    """`value.astype(dtype)`, where either type may have 16 bits. It rounds once, ties to even."""
    if value.dtype == dtype:
        return value
    if value.dtype in HALVES:
        value = _from_float16(value) if value.dtype == FLOAT16 else _from_bfloat16(value)
    if dtype == FLOAT16:
        return _to_float16(_to_odd(value) if value.dtype == FLOAT64 else value.astype(FLOAT32))
    return _to_bfloat16(value.astype(FLOAT32)) if dtype == BFLOAT16 else value.astype(dtype)


def _from_bfloat16(value: Value) -> Value:
    return (value.view(INT16).astype(INT32) << 16).view(FLOAT32)


def _to_bfloat16(value: Value) -> Value:
    bits = value.view(INT32)
    rounded = bits + 0x7FFF + (bits >> 16 & 1)
    quiet = bits | 1 << _FRACTION - 1  # or dropping the low bits could leave an infinity
    return ((value != value).where(quiet, rounded) >> 16).astype(INT16).view(BFLOAT16)


def _from_float16(value: Value) -> Value:
    emit = value.emit
    if _has_instructions(value):
        half = emit.bitcast(value.raw, _half_type(value.lanes))
        return value.like(emit.fpext(half, type_of(FLOAT32, value.lanes)), FLOAT32)
    bits = value.view(INT16).astype(INT32)
    normal = ((bits & 0x7FFF) << _DROPPED) + _REBIAS
    subnormal = ((bits & 0x3FF).astype(FLOAT32) * 2.0**-24).view(INT32)
    finite = (normal < _LEAST_NORMAL).where(subnormal, normal)
    magnitude = (normal >= _OVERFLOW).where(normal + _REBIAS, finite)
    return (magnitude | bits >> 15 << 31).view(FLOAT32)


def _to_float16(value: Value) -> Value:
    emit = value.emit
    if _has_instructions(value):
        half = emit.fptrunc(value.raw, _half_type(value.lanes))
        return value.like(emit.bitcast(half, type_of(FLOAT16, value.lanes)), FLOAT16)
    bits = abs(value).view(INT32)
    normal = bits - _REBIAS + 0xFFF + (bits >> _DROPPED & 1) >> _DROPPED
    # A float32 near one half has the spacing of float16's subnormals, so adding it rounds to them.
    subnormal = (abs(value) + 0.5).view(INT32) & 0x7FF
    magnitude = (bits < _LEAST_NORMAL).where(subnormal, normal.at_most(0x7C00))
    magnitude = (value != value).where(0x7E00, magnitude)
    return (magnitude | value.view(INT32) >> 16 & 0x8000).astype(INT16).view(FLOAT16)


def _to_odd(value: Value) -> Value:
    """The float32 toward zero, made odd if inexact: rounding that again is as good as once."""
    nearest = value.astype(FLOAT32)
    back, bits = nearest.astype(FLOAT64), nearest.view(INT32)
    toward_zero = (abs(back) > abs(value)).where(bits - 1, bits)
    return (back != value).where(toward_zero | 1, bits).view(FLOAT32)


def _has_instructions(value: Value) -> bool:
    """Code for an x86 is only ever generated for the host."""
    triple = value.emit.module.triple
    is_x86 = triple.startswith("x86_64")
    return host().has("f16c") if is_x86 else bool(triple.startswith(("aarch64", "arm64")))


def _half_type(lanes: int) -> ir.Type:
    return ir.HalfType() if lanes == 1 else ir.VectorType(ir.HalfType(), lanes)
