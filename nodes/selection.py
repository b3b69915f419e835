"""Operators that pick elements by their values."""

from __future__ import annotations

import numpy as np

from nodes.node import Node
from nodes.registry import register
from tensor_map.dimensions import size_from_data
from tensor_map.dtypes import INT64, Array
from tensor_map.specs import TensorSpec


@register("NonZero")
class NonZero(Node):
    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        return TensorSpec(INT64, (x.rank, size_from_data()))

    def compute(self, x: Array) -> Array:
        return np.ascontiguousarray(np.argwhere(x).T, INT64)
