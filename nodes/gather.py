"""Gather."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nodes.axes import normalize_axis, require_integers
from nodes.node import Node, Step
from nodes.registry import register
from tensor_map.dtypes import INT64, Array
from tensor_map.errors import ExecutionError
from tensor_map.memory import Scratch
from tensor_map.specs import TensorSpec


def check_indices(indices: Array, size: int) -> None:
    """Negative indices count from the end."""
    if indices.size:
        for index in (indices.max(), indices.min()):
            if not -size <= index < size:
                raise ExecutionError(f"index {index} is out of range for an axis of size {size}")


@register("Gather")
class Gather(Node):
    axis: int = 0

    def determine_output_shape(self, data: TensorSpec, indices: TensorSpec) -> TensorSpec:
        require_integers(indices, "the indices")
        axis = normalize_axis(self.axis, data.rank)
        return data.with_shape((*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]))

    def view_starts(self, data: TensorSpec, indices: TensorSpec) -> Sequence[int] | None:
        axis, shape = normalize_axis(self.axis, data.rank), data.concrete_shape
        if indices.value is None or indices.size != 1 or math.prod(shape[:axis]) != 1:
            return None
        index = int(indices.value.item())
        if not -shape[axis] <= index < shape[axis]:
            return None
        return (index % shape[axis] * math.prod(shape[axis + 1 :]),)

    def symbolic_value(self, data: TensorSpec, indices: TensorSpec) -> Array | None:
        if data.elements is None or indices.value is None:
            return None
        return np.asarray(np.take(data.elements, indices.value, self.axis), object)

    def bind(self, data: Array, indices: Array, *, out: Array, scratch: Scratch) -> Step:
        # take() copies indices that are narrow or read-only, and buffers `out` in its default mode.
        positions = scratch(indices.shape, INT64)

        def step() -> None:
            positions[...] = indices
            check_indices(positions, data.shape[self.axis])
            data.take(positions, self.axis, out, "wrap")

        return step
