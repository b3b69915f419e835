"""Operators that pick elements by their values."""

from __future__ import annotations

import math

import numpy as np

from nodes.node import Node
from nodes.registry import implements
from nodes.support.axes import normalize_axis, require_rank
from tensor_map.dtypes import BOOL, FLOAT32, INT64, Array, is_narrow_float
from tensor_map.errors import ExecutionError, ShapeError
from tensor_map.sizes.dimensions import Size, size_from_data
from tensor_map.sizes.specs import TensorSpec


@implements("NonZero")
class NonZero(Node):
    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        return TensorSpec(INT64, (x.rank, size_from_data()))

    def compute(self, x: Array) -> Array:
        return np.ascontiguousarray(np.argwhere(x).T, INT64)


def _shortened(x: TensorSpec, axis: int | None, size: Size) -> TensorSpec:
    """`x` with another size on `axis`; without one, flat."""
    if axis is None:
        return x.with_shape((size,))
    axis = normalize_axis(axis, x.rank)
    return x.with_shape((*x.shape[:axis], size, *x.shape[axis + 1 :]))


@implements("Compress")
class Compress(Node):
    axis: int | None = None

    def determine_output_shape(self, x: TensorSpec, condition: TensorSpec) -> TensorSpec:
        require_rank(condition, "the condition", 1)
        if condition.dtype != BOOL:
            raise ShapeError("the condition must be a bool")
        chosen = condition.value
        return _shortened(x, self.axis, size_from_data() if chosen is None else int(chosen.sum()))

    def compute(self, x: Array, condition: Array) -> Array:
        size = x.size if self.axis is None else x.shape[self.axis]
        if condition[size:].any():
            raise ExecutionError(f"the condition selects beyond an axis of size {size}")
        return x.compress(condition, self.axis)


@implements("Unique")
class Unique(Node):
    """All NaNs count as one value, the greatest."""

    axis: int | None = None
    sorted: bool = True

    def determine_output_shape(self, x: TensorSpec) -> tuple[TensorSpec, ...]:
        count = size_from_data()
        values, each = _shortened(x, self.axis, count), TensorSpec(INT64, (count,))
        total = x.size if self.axis is None else x.shape[self.axis]
        return values, each, TensorSpec(INT64, (total,)), each

    def compute(self, x: Array) -> tuple[Array, ...]:
        keys = x.astype(FLOAT32) if is_narrow_float(x.dtype) else x
        if self.axis is None:
            _, first, inverse, counts = np.unique(keys.ravel(), True, True, True)
        else:  # by rank, since NumPy compares slices of neither text nor NaN
            ranks = np.unique(keys, return_inverse=True)[1].reshape(x.shape)
            slices = np.moveaxis(ranks, self.axis, 0)
            rows = slices.reshape(len(slices), math.prod(slices.shape[1:]))
            _, first, inverse, counts = np.unique(rows, True, True, True, axis=0)
        if not self.sorted:
            order = first.argsort()
            first, inverse, counts = first[order], order.argsort()[inverse], counts[order]
        numbers = (one.astype(INT64).ravel() for one in (first, inverse, counts))
        return x.take(first, self.axis), *numbers
