"""Running sums and products along an axis."""

from __future__ import annotations

import numpy as np

from nodes.elementwise.arithmetic import require_floats
from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import normalize_axis, require_integers, require_one_element
from nodes.support.steps import call, in_float32
from tensor_map.dtypes import Array
from tensor_map.sizes.specs import TensorSpec


@implements("CumSum", "CumProd")
class Cumulative(Node):
    exclusive: bool = False
    reverse: bool = False

    def determine_output_shape(self, x: TensorSpec, axis: TensorSpec) -> TensorSpec:
        require_integers(axis, "the axis")
        require_one_element(axis, "the axis")
        normalize_axis(0 if axis.value is None else axis.value.item(), x.rank)
        return x.without_value()

    @in_float32
    def bind(self, x: Array, axis: Array, *, out: Array) -> Step:
        combine = np.add if self.op_type == "CumSum" else np.multiply

        def step() -> None:
            along, direction = normalize_axis(axis.item(), x.ndim), -1 if self.reverse else 1
            terms, totals = (array.swapaxes(along, 0)[::direction] for array in (x, out))
            if self.exclusive:
                totals[0] = combine.identity
                terms, totals = terms[:-1], totals[1:]
            combine.accumulate(terms, 0, out.dtype, totals)

        return step


@implements("LogCumSumExp")
class LogCumSumExp(Node):
    axis: int = 0

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_floats(x)
        normalize_axis(self.axis, x.rank)
        return x.without_value()

    @in_float32
    def bind(self, x: Array, *, out: Array) -> Step:
        return call(np.logaddexp.accumulate, x, self.axis, np.float64, out)
