"""How far one value is from another: element by element, and as a signal-to-noise ratio."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dataflow.debug.text import count_of
from tensor_map.dtypes import FLOAT16, FLOAT32, FLOAT64, STRING, Array, DType, is_float
from tensor_map.errors import FeedError
from tensor_map.sizes.specs import spec_of

ALL_NAN = "every element is NaN, here and in the reference, so nothing is checked"

_USUAL_RTOL = {FLOAT64: 1e-7, FLOAT32: 1e-3, FLOAT16: 1e-2}
_NARROW_RTOL = 5e-2
_LEAST_SCALE, _MASK = 1e-2, 1e9  # larger numbers are taken for masks, and set no scale
_FLOAT16_MASK = 6e4


class Tolerance(NamedTuple):
    rtol: float | None = None
    atol: float | None = None

    @staticmethod
    def checked(rtol: float | None, atol: float | None) -> Tolerance:
        if not all(one is None or one >= 0 for one in (rtol, atol)):
            raise FeedError("a tolerance cannot be below zero")
        return Tolerance(rtol, atol)

    @property
    def is_usual(self) -> bool:
        return self.rtol is None and self.atol is None

    def around(self, wanted: Array, dtype: DType) -> Any:
        """Rounding errors follow the size of a tensor's large elements, not of each one."""
        rtol, atol, sizes = self.rtol, self.atol, np.abs(wanted)
        usual = 0.0
        if is_float(dtype) or dtype.kind == "c":
            dtype = np.empty(0, dtype).real.dtype
            usual = _USUAL_RTOL.get(dtype, _NARROW_RTOL)
        rtol = usual if rtol is None else rtol
        if atol is None:
            atol = rtol * sizes.max(initial=_LEAST_SCALE, where=sizes < _MASK)
        return atol + rtol * np.where(np.isfinite(sizes), sizes, 0)


def difference(got: Any, wanted: Any, tolerance: Tolerance) -> tuple[float, str | None]:
    """The largest absolute error, and what is wrong in words, or None if they agree."""
    if isinstance(got, dict) and isinstance(wanted, dict):
        if got.keys() != wanted.keys():
            return 0, f"its keys are {list(got)}; the reference's are {list(wanted)}"
        got, wanted = (_as_array([one[key] for key in got]) for one in (got, wanted))
    if isinstance(got, list) and isinstance(wanted, list):
        if len(got) != len(wanted):
            return 0, f"it has {count_of(len(got), 'item')}; the reference has {len(wanted)}"
        found = [difference(*pair, tolerance) for pair in zip(got, wanted, strict=True)]
        texts = (f"in item {index}, {text}" for index, (_, text) in enumerate(found) if text)
        return max((error for error, _ in found), default=0), next(texts, None)
    if spec_of(got) != spec_of(wanted):
        return 0, f"it is {spec_of(got)}; the reference is {spec_of(wanted)}"
    return (0, None) if got is None else _array_difference(got, wanted, tolerance)


def in_one_type(got: Any, wanted: Any) -> tuple[Any, Any]:
    """For values of two models, which may hold the same numbers in different types.

    Floats are rounded to the narrower type, whose tolerance then applies.
    """
    if not (isinstance(got, np.ndarray) and isinstance(wanted, np.ndarray)):
        return got, wanted
    if is_float(got.dtype) and is_float(wanted.dtype):
        narrower = min(got.dtype, wanted.dtype, key=lambda dtype: dtype.itemsize)
        with np.errstate(over="ignore"):
            return got.astype(narrower, copy=False), wanted.astype(narrower, copy=False)
    kinds = {got.dtype.kind, wanted.dtype.kind}
    if kinds <= set("OU"):
        return got.astype(STRING), wanted.astype(STRING)
    if kinds <= set("iu") and got.dtype != wanted.dtype:
        return got.astype(np.int64), wanted.astype(np.int64)
    return got, wanted


def signal_to_noise(got: Any, wanted: Any) -> float | None:
    """In decibels: 20 is an error of a tenth, 40 of a hundredth, and infinity of nothing.

    It is None unless both hold numbers, in the same shapes. Masks count as neither.
    """
    ours, theirs = list(_numbers_in(got)), list(_numbers_in(wanted))
    if not ours or [one.shape for one in ours] != [one.shape for one in theirs]:
        return None
    mask = _FLOAT16_MASK if FLOAT16 in (ours[0].dtype, theirs[0].dtype) else _MASK
    wide = np.complex128 if "c" in (ours[0].dtype.kind, theirs[0].dtype.kind) else np.float64
    left, right = (np.concatenate([x.astype(wide).ravel() for x in one]) for one in (ours, theirs))
    with np.errstate(all="ignore"):
        ignored = (np.isnan(left) & np.isnan(right)) | ((left.real < -mask) & (right.real < -mask))
        ignored |= np.isinf(left) & (left == right)
        left, right = left[~ignored], right[~ignored]
        noise, signal = np.linalg.norm(left - right), np.linalg.norm(right)
    if not noise:
        return math.inf
    return 20 * math.log10(signal / noise) if signal and np.isfinite(noise) else -math.inf


def format_snr(snr: float | None) -> str:
    if snr is None:
        return ""
    return "exact" if snr == math.inf else f"{snr:.1f} dB"


def is_all_nan(value: Any) -> bool:
    arrays = [array for array in _numbers_in(value) if array.size]
    return bool(arrays) and all(is_float(x.dtype) and np.isnan(x).all() for x in arrays)


def _numbers_in(value: Any) -> Iterator[Array]:
    if isinstance(value, list):
        for item in value:
            yield from _numbers_in(item)
    elif isinstance(value, dict):
        yield from _numbers_in(_as_array([value[key] for key in sorted(value)]))
    elif isinstance(value, np.ndarray) and value.dtype.kind not in "OUS":
        yield value


def _as_array(items: list[Any]) -> Array:
    return np.array(items, STRING if any(isinstance(item, str) for item in items) else FLOAT32)


def _array_difference(got: Array, wanted: Array, tolerance: Tolerance) -> tuple[float, str | None]:
    wrong = np.asarray(got != wanted)
    errors = wrong.astype(float)
    if got.dtype != STRING:
        wide = np.complex128 if got.dtype.kind == "c" else np.float64
        left, right = got.astype(wide), wanted.astype(wide)
        with np.errstate(all="ignore"):
            wrong &= ~(np.isnan(left) & np.isnan(right))
            errors = np.where(wrong, np.abs(left - right), 0)
            # Unequal integers are at least 1 apart, even where float64 cannot tell.
            errors = np.where(wrong & (errors == 0), 1, np.where(np.isnan(errors), np.inf, errors))
            wrong = errors > tolerance.around(right, got.dtype)
    largest = float(errors.max(initial=0))
    if not wrong.any():
        return largest, None
    worst = np.unravel_index(np.where(wrong, errors, 0).argmax(), got.shape)
    return largest, (
        f"{np.count_nonzero(wrong):,} of {count_of(got.size, 'element')} differ, most at "
        f"{list(map(int, worst))}: {got[worst]!s} here, {wanted[worst]!s} in the reference"
    )
