"""Checks what callers feed, and converts it where that keeps its meaning."""

from __future__ import annotations

import numbers
import reprlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from dataflow.misspellings import suggestion
from tensor_map.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    STRING,
    Array,
    DType,
    dtype_name,
    is_float,
    is_integer,
)
from tensor_map.errors import FeedError, MemoryLimitError
from tensor_map.process.interruptions import reraise_interruption
from tensor_map.process.uninterrupted import LazyModule
from tensor_map.sizes.specs import (
    MapSpec,
    OptionalSpec,
    SequenceSpec,
    Spec,
    TensorSpec,
    UnknownSpec,
)
from tensor_map.values import has_masked_elements

_EXACT_IN_FLOAT64 = 1 << 53
_TEXT = frozenset({str})
_NUMBERS = frozenset({float, int})

decimal = LazyModule("decimal")
ml_dtypes = LazyModule("ml_dtypes")  # whose limits are of its own types as well as NumPy's


def convert_feeds(inputs: Mapping[str, Spec], feeds: Mapping[str, Any]) -> list[Any]:
    """A value for each input, in order."""
    for name in feeds:
        if name not in inputs:
            unfed = [one for one in inputs if one not in feeds]
            raise FeedError(f"the model has no input {name!r}{suggestion(name, unfed or inputs)}")
    values = []
    for name, spec in inputs.items():
        if name not in feeds and not isinstance(spec, OptionalSpec):
            raise FeedError(_missing(inputs, feeds))
        try:
            values.append(_convert(feeds.get(name), spec))
        except MemoryError as error:
            raise MemoryLimitError(f"input {name!r}: no memory to convert it to {spec}") from error
        except _Misfit as error:
            raise FeedError(f"input {name!r}: expected {spec}, got {error}") from error.__cause__
    return values


class _Misfit(Exception):
    """Says what came."""


def _missing(inputs: Mapping[str, Spec], feeds: Mapping[str, Any]) -> str:
    missing = [
        f"input {name!r} is missing: expected {spec}"
        for name, spec in inputs.items()
        if name not in feeds and not isinstance(spec, OptionalSpec)
    ]
    return f"{'; '.join(missing[:5])}; got {reprlib.repr(list(feeds)) if feeds else 'no feeds'}"


def _convert(value: Any, spec: Spec) -> Any:
    if isinstance(spec, TensorSpec | UnknownSpec):
        return _as_tensor(value, spec)
    if isinstance(spec, OptionalSpec):
        return None if value is None else _convert(value, spec.element)
    if isinstance(spec, SequenceSpec):
        if not isinstance(value, list | tuple):
            raise _Misfit(f"{type(value).__name__}, which is no list")
        return [_convert(item, spec.element) for item in value]
    return _as_map(value, spec)


def _as_map(value: Any, spec: MapSpec) -> dict[Any, Any]:
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]  # onnxruntime takes a list of one
    if not isinstance(value, Mapping):
        raise _Misfit(f"{type(value).__name__}, which is no dict")
    if not isinstance(spec.element, UnknownSpec):
        items = [_convert(item, spec.element) for item in value.values()]
        return dict(zip(_as_scalars(value, spec.key), items, strict=True))
    keys, items = _as_scalars(value, spec.key), _as_scalars(value.values(), spec.element.dtype)
    return dict(zip(keys, items, strict=True))


def _as_scalars(items: Collection[Any], dtype: DType | None) -> Any:
    if dtype is None or (dtype == STRING and _TEXT.issuperset(map(type, items))):
        return items
    if is_float(dtype) and _NUMBERS.issuperset(map(type, items)):
        return items
    items = [_unwrapped(item) for item in items]
    return _as_type(np.fromiter(items, STRING, len(items)), dtype).tolist()


def _unwrapped(item: Any) -> Any:
    return item.item() if isinstance(item, np.ndarray) and item.ndim == 0 else item


def _as_tensor(value: Any, spec: TensorSpec | UnknownSpec) -> Array:
    array = value if type(value) is np.ndarray else _as_array(value, spec.dtype)
    if isinstance(spec, TensorSpec) and not _fits(array.shape, spec):
        if array.dtype == STRING and not array.ndim and not isinstance(value, str | bytes):
            raise _Misfit(type(value).__name__)
        raise _Misfit(f"shape {list(array.shape)}")
    dtype = _own_type(array) if spec.dtype is None else spec.dtype
    return array if array.dtype is dtype and dtype != STRING else _as_type(array, dtype)


def _fits(shape: tuple[int, ...], spec: TensorSpec) -> bool:
    return len(shape) == spec.rank and all(
        type(wanted) is not int or wanted == size
        for wanted, size in zip(spec.shape, shape, strict=True)
    )


def _as_array(value: Any, dtype: DType | None) -> Array:
    if value is None:
        raise _Misfit("None")
    if has_masked_elements(value):
        raise _Misfit("an array with masked elements")
    try:
        if dtype is not None and dtype == STRING:
            return np.asarray(value, STRING)
        array = np.asarray(value)
        # Integers beside floats, in a list or a DataFrame, have just been rounded.
        exact = dtype is not None and is_integer(dtype) and array.dtype == FLOAT64
        if exact and (np.abs(array) >= _EXACT_IN_FLOAT64).any():
            return np.asarray(value.astype(STRING) if hasattr(value, "astype") else value, STRING)
    except MemoryError:
        raise
    except Exception as error:  # it comes from the caller's own class, and may be of any kind
        reraise_interruption(error)
        uneven = isinstance(value, list | tuple) and isinstance(error, ValueError)
        raise _Misfit(
            "rows of different lengths" if uneven else f"{type(value).__name__} ({error})"
        ) from error
    return array


def _own_type(array: Array) -> DType:
    """For an input whose type the model does not declare."""
    if array.dtype.kind in "OUST":
        return STRING
    return np.dtype(array.dtype.type)


def _as_type(array: Array, dtype: DType) -> Array:
    if dtype == STRING:
        array = array.astype(STRING, copy=False)
        if _TEXT.issuperset(map(type, array.flat)):
            return array.view(STRING) if array.dtype is not STRING else array
        return np.fromiter(map(_as_text, array.flat), STRING, array.size).reshape(array.shape)
    if array.dtype is FLOAT64 and dtype is FLOAT32 and array.size:  # the commonest, so made quick
        with np.errstate(all="ignore", over="raise"), suppress(FloatingPointError):
            return array.astype(FLOAT32)
    if array.dtype == STRING:
        return _from_objects(array, dtype)
    if not _is_number(array.dtype) or (array.dtype.kind == "c" and dtype.kind != "c"):
        raise _Misfit("text" if array.dtype.kind in "UST" else dtype_name(array.dtype))
    if array.dtype == dtype:
        return array.view(dtype)
    if array.dtype.isbuiltin == 2:  # ml_dtypes does not convert between all of its own types
        array = array.astype(FLOAT64)
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        changed = _changed(array, converted)
    if changed.any():
        raise _cannot_hold(array[changed].flat[0], dtype)
    return converted


def _integer_limits(dtype: DType) -> Any:
    return np.iinfo(dtype) if dtype.kind in "iu" else ml_dtypes.iinfo(dtype)


def _is_number(dtype: DType) -> bool:
    return dtype.kind in "biufc" or is_float(dtype) or is_integer(dtype)


def _changed(array: Array, converted: Array) -> Any:
    """Where a conversion did more than round."""
    dtype = converted.dtype
    if is_integer(dtype):  # what a cast makes of a number out of range depends on the processor
        wraps = array.dtype.kind == "f" and array >= np.float64(_integer_limits(dtype).max + 1)
        return (converted != array) | wraps
    if dtype == BOOL:
        return converted != array
    changed = np.isfinite(converted) != np.isfinite(array)
    if dtype.itemsize == 1:  # some of these saturate
        changed |= np.isfinite(array) & (np.abs(array) > float(ml_dtypes.finfo(dtype).max))
    return changed


def _from_objects(array: Array, dtype: DType) -> Array:
    """Python's own numbers, as a DataFrame of mixed columns or a list of huge integers gives."""
    for kind in set(map(type, array.flat)):
        if not issubclass(kind, numbers.Real | decimal.Decimal | np.bool_):
            raise _Misfit(reprlib.repr(next(item for item in array.flat if type(item) is kind)))
    if is_integer(dtype):
        limits = _integer_limits(dtype)
        whole = [_as_integer(item, int(limits.min), int(limits.max), dtype) for item in array.flat]
        return np.array(whole, dtype).reshape(array.shape)
    try:
        return _as_type(array.astype(FLOAT64), dtype)
    except (OverflowError, ValueError):
        raise _Misfit(f"a number that {dtype_name(dtype)} cannot hold") from None


def _as_integer(item: Any, least: int, most: int, dtype: DType) -> int:
    try:
        if int(item) == item and least <= int(item) <= most:
            return int(item)
    except (OverflowError, ValueError):
        pass
    raise _cannot_hold(item, dtype)


def _cannot_hold(number: Any, dtype: DType) -> _Misfit:
    huge = isinstance(number, int) and number.bit_length() > 256
    return _Misfit(f"{'a huge number' if huge else number}, which {dtype_name(dtype)} cannot hold")


def _as_text(item: Any) -> str:
    if isinstance(item, str):
        return str.__str__(item)  # an enum's own `__str__` would give its name
    if item is None or (isinstance(item, float | np.floating) and np.isnan(item)):
        return str(item)  # a missing value: skl2onnx's encoders look for "None" and "nan"
    if not isinstance(item, bytes):
        raise _Misfit(f"{reprlib.repr(item)}, which is no text")
    try:
        return item.decode()
    except UnicodeDecodeError:
        raise _Misfit(f"{reprlib.repr(item)}, which is not UTF-8") from None
