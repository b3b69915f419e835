"""Checks what callers feed, and converts it where that keeps its meaning."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tensor_map.dtypes import STRING, Array, DType, dtype_name, is_float
from tensor_map.errors import FeedError
from tensor_map.specs import MapSpec, OptionalSpec, SequenceSpec, Spec, TensorSpec


def convert_feeds(inputs: Mapping[str, Spec], feeds: Mapping[str, Any]) -> list[Any]:
    """A value for each input, in order."""
    for name in feeds:
        if name not in inputs:
            raise FeedError(f"the model has no input {name!r}{suggestion(name, inputs)}")
    values = []
    for name, spec in inputs.items():
        if name not in feeds and not isinstance(spec, OptionalSpec):
            raise FeedError(f"input {name!r} is missing; expected {spec}")
        try:
            values.append(_convert(feeds.get(name), spec))
        except (ValueError, TypeError, OverflowError) as error:
            raise FeedError(f"input {name!r}: expected {spec}, {error}") from None
    return values


def suggestion(name: object, names: Collection[str]) -> str:
    close = difflib.get_close_matches(str(name), names, 1)
    if close:
        return f"; did you mean {close[0]!r}?"
    return f"; it has {', '.join(map(repr, names)) or 'none'}" if len(names) < 20 else ""


def _convert(value: Any, spec: Spec) -> Any:
    if isinstance(spec, OptionalSpec):
        return None if value is None else _convert(value, spec.element)
    if isinstance(spec, SequenceSpec):
        if not isinstance(value, list | tuple):
            raise TypeError(f"got {type(value).__name__}")
        return [_convert(item, spec.element) for item in value]
    if isinstance(spec, MapSpec):
        if isinstance(value, list | tuple) and len(value) == 1:
            value = value[0]
        if not isinstance(value, Mapping):
            raise TypeError(f"got {type(value).__name__}")
        return dict(value)
    array = _as_array(value, spec.dtype)
    if isinstance(spec, TensorSpec) and not (
        array.ndim == spec.rank
        and all(type(n) is not int or n == m for n, m in zip(spec.shape, array.shape, strict=True))
    ):
        raise ValueError(f"got shape {list(array.shape)}")
    return array


def _as_array(value: Any, dtype: DType | None) -> Array:
    if value is None:
        raise TypeError("got None")
    if dtype is not None and dtype == STRING:
        array = np.asarray(value, STRING)
        return np.fromiter(map(_as_text, array.flat), STRING, array.size).reshape(array.shape)
    array = np.asarray(value)
    if dtype is None or array.dtype == dtype:
        return array
    if array.dtype.kind in "OUSMmc":
        raise TypeError(f"got {dtype_name(array.dtype)}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        changed = np.isinf(converted) != np.isinf(array) if is_float(dtype) else converted != array
    if changed.any():
        raise ValueError(f"got {array[changed].flat[0]}, which {dtype_name(dtype)} cannot hold")
    return converted


def _as_text(item: Any) -> str:
    if isinstance(item, bytes):
        return item.decode()
    if not isinstance(item, str):
        raise TypeError(f"got {item!r} among the text")
    return str(item)
