"""A run's values: arrays, lists and dicts."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tensor_map.dtypes import Array

_MUTABLE = (np.ndarray, dict)


def detach(value: Any) -> Any:
    """A copy that shares no memory with `value`."""
    if isinstance(value, list):
        return [item.copy() if isinstance(item, _MUTABLE) else item for item in value]
    return value.copy() if isinstance(value, _MUTABLE) else value


def are_equal(first: Array, second: Array) -> bool:
    """`np.array_equal`, which would take a signal handler's exception for a difference."""
    return first.shape == second.shape and bool((first == second).all())


def has_masked_elements(value: Any) -> bool:
    """A program without masked arrays is spared the import of their module."""
    return "numpy.ma" in sys.modules and isinstance(value, np.ndarray) and np.ma.is_masked(value)
