"""ArgMax and ArgMin."""

from __future__ import annotations

import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import normalize_axis
from nodes.support.steps import call, in_float32, in_order
from tensor_map.dtypes import INT64, STRING, Array
from tensor_map.errors import ShapeError
from tensor_map.sizes.specs import TensorSpec


@implements("ArgMax", "ArgMin")
class ArgExtreme(Node):
    """NaN beats every number, as in NumPy and PyTorch."""

    axis: int = 0
    keepdims: bool = True
    select_last_index: bool = False

    def determine_output_shape(self, data: TensorSpec) -> TensorSpec:
        if data.dtype == STRING:
            raise ShapeError("its input must be numbers")
        if data.rank == 0 and self.axis in (0, -1):  # as for the Reduce operators
            return TensorSpec.of(np.zeros((), INT64))
        axis = normalize_axis(self.axis, data.rank)
        shape = (*data.shape[:axis], *[1] * self.keepdims, *data.shape[axis + 1 :])
        if data.shape[axis] == 0 and 0 not in shape:
            raise ShapeError(f"axis {self.axis} is empty, so it has no position to choose")
        return TensorSpec(INT64, shape)

    @in_float32
    def bind(self, data: Array, *, out: Array) -> Step:
        data = np.flip(data, self.axis) if self.select_last_index else data
        find = data.argmax if self.op_type == "ArgMax" else data.argmin
        step = call(find, self.axis, out, keepdims=self.keepdims)
        if self.select_last_index:
            return in_order(step, call(np.subtract, data.shape[self.axis] - 1, out, out))
        return step
