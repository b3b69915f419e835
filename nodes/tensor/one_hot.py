"""OneHot."""

from __future__ import annotations

import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import normalize_axis, one_size
from tensor_map.dtypes import BOOL, INT64, Array
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.specs import TensorSpec


@implements("OneHot")
class OneHot(Node):
    axis: int = -1

    def determine_output_shape(
        self, indices: TensorSpec, depth: TensorSpec, values: TensorSpec
    ) -> TensorSpec:
        axis, shape = normalize_axis(self.axis, indices.rank + 1), indices.shape
        same_size(values.size, 2, "the count of values and that of (off, on)")
        return values.with_shape((*shape[:axis], one_size(depth, "the depth"), *shape[axis:]))

    def bind(
        self, indices: Array, depth: Array, values: Array, *, out: Array, scratch: Scratch
    ) -> Step:
        axis = self.axis % out.ndim
        size, indices = out.shape[axis], np.expand_dims(indices, axis)
        classes = np.arange(size).reshape(-1, *[1] * (out.ndim - axis - 1))
        positions, hot = scratch(indices.shape, INT64), scratch(out.shape, BOOL)
        off, on = np.split(values.reshape(2), 2)

        def step() -> None:
            np.copyto(positions, indices, "unsafe")
            np.add(positions, size, positions, where=(positions < 0) & (indices < 0))
            np.copyto(out, off)
            np.copyto(out, on, where=np.equal(positions, classes, hot))

        return step
