"""The filters with which Resize and GridSample weigh a point's neighbours."""

from __future__ import annotations

import numpy as np

from tensor_map.dtypes import Array

CUBIC_SLOPE = -0.75


def linear_filter(distance: Array) -> Array:
    weights: Array = np.maximum(1 - np.abs(distance), 0)
    return weights


def cubic_filter(distance: Array, slope: float = CUBIC_SLOPE) -> Array:
    """Keys' cubic convolution kernel. `slope` is its derivative at a distance of one."""
    d = np.abs(distance)
    near = (d - 1) * ((slope + 2) * d * d - d - 1)
    far = slope * (d - 1) * (d - 2) ** 2
    return np.where(d <= 1, near, np.where(d < 2, far, 0))
