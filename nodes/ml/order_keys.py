"""Floats as integers in the same order, so that one comparison settles a test, even on NaN."""

from __future__ import annotations

import numpy as np

from tensor_map.dtypes import Array, DType


def key_type(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}")


def missing_key(dtype: DType) -> int:
    """The key of every NaN. It is the least integer, and far below the key of minus infinity."""
    return -(1 << 8 * dtype.itemsize - 1)


def order_keys(x: Array) -> Array:
    """Neighbouring floats get neighbouring keys, and both zeros the same one."""
    keys: Array = np.abs(x).view(key_type(x.dtype))
    keys = np.where(x < 0, -keys, keys)
    keys[np.isnan(x)] = missing_key(x.dtype)
    return keys
