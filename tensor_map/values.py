"""A run's values: arrays, lists and dicts."""

from __future__ import annotations

from typing import Any

import numpy as np

_MUTABLE = (np.ndarray, dict)


def detach(value: Any) -> Any:
    """A copy that shares no memory with `value`."""
    if isinstance(value, list):
        return [item.copy() if isinstance(item, _MUTABLE) else item for item in value]
    return value.copy() if isinstance(value, _MUTABLE) else value
