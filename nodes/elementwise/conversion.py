"""Steps that turn elements of one type into another, by ONNX's rules."""

from __future__ import annotations

from functools import cache
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

from nodes.node import Step
from nodes.support.steps import call, copy, in_order
from tensor_map.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    STRING,
    UINT8,
    Array,
    DType,
    is_float,
    is_integer,
)
from tensor_map.errors import ExecutionError
from tensor_map.memory.scratch import Scratch

RoundMode: TypeAlias = Literal["up", "down", "nearest"]

POWER_OF_TWO: DType = np.dtype(ml_dtypes.float8_e8m0fnu)
_EXPONENT_BIAS, _NAN_CODE = 127, 255
SPECIAL_TEXT = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}
SIGNIFICANT_DIGITS = 8  # of a float as text


@cache
def bit_width(dtype: DType) -> int:
    """NumPy keeps an element that is narrower than a byte in a whole one."""
    return int(_limits(dtype).bits) if is_integer(dtype) or is_float(dtype) else 8 * dtype.itemsize


@cache
def finite_range(dtype: DType) -> tuple[float, float]:
    return float(_limits(dtype).min), float(_limits(dtype).max)


def convert(
    x: Array, out: Array, scratch: Scratch, saturate: bool = True, round_mode: RoundMode = "up"
) -> Step:
    if x.dtype == out.dtype:
        return copy(x, out)
    if out.dtype == STRING:
        return call(_format, x, out)
    if x.dtype == STRING:
        numbers = scratch(x.shape, np.dtype("u8") if is_integer(out.dtype) else FLOAT64)
        parse = call(_parse, x, numbers)
        return in_order(parse, convert(numbers, out, scratch, saturate, round_mode))
    if out.dtype == POWER_OF_TWO:
        return call(_to_power_of_two, x, out, saturate, round_mode)
    if is_float(out.dtype) and bit_width(out.dtype) == 8 and saturate:
        wide = scratch(x.shape, _working_float(x.dtype))
        clip = call(wide.clip, *finite_range(out.dtype), wide)
        return in_order(copy(x, wide), clip, copy(wide, out))
    if is_float(x.dtype) and is_integer(out.dtype) and bit_width(out.dtype) < 8:
        # These round, where wider integers truncate. ONNX leaves a float that is out of range
        # undefined, and its tests expect whatever the installed ml_dtypes makes of one.
        wide = scratch(x.shape, _working_float(x.dtype))
        return in_order(copy(x, wide), call(np.rint, wide, wide), copy(wide, out))
    return copy(x, out)


def _working_float(dtype: DType) -> DType:
    return FLOAT32 if dtype.itemsize < 4 or dtype == FLOAT32 else FLOAT64


def _limits(dtype: DType) -> Any:
    describe: Any = ml_dtypes.iinfo if is_integer(dtype) else ml_dtypes.finfo
    return describe(dtype)


def _format(x: Array, out: Array) -> None:
    if is_float(x.dtype):
        texts = [
            f"{number:.{SIGNIFICANT_DIGITS}g}" for number in x.astype(FLOAT64).ravel().tolist()
        ]
        out.flat[:] = list(map(SPECIAL_TEXT.get, texts, texts))
    else:
        out.flat[:] = list(map(str, (x.view(UINT8) if x.dtype == BOOL else x).ravel().tolist()))


def _parse(x: Array, out: Array) -> None:
    number = float if is_float(out.dtype) else _wrapped_integer
    numbers = []
    for text in x.ravel().tolist():
        try:
            numbers.append(number(text))
        except (ValueError, OverflowError):
            kind = "a number" if number is float else "a 64-bit integer"
            raise ExecutionError(f"the text {text[:40]!r} is not {kind}") from None
    out.flat[:] = np.array(numbers, out.dtype)


def _wrapped_integer(text: str) -> int:
    try:
        number = int(text)
    except ValueError:
        number = int(float(text))
    if not -(1 << 63) <= number < 1 << 64:
        raise OverflowError
    return number % (1 << 64)


def _to_power_of_two(x: Array, out: Array, saturate: bool, round_mode: RoundMode) -> None:
    least, most = finite_range(POWER_OF_TWO)
    wide = x.astype(FLOAT64)
    fraction, exponent = np.frexp(wide.clip(least, most))  # the fraction is from 0.5 up to 1
    rounds_up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    is_number = ~np.isnan(wide) if saturate else (least <= wide) & (wide <= most)
    out.view(UINT8)[...] = np.where(is_number, exponent - 1 + rounds_up + _EXPONENT_BIAS, _NAN_CODE)
