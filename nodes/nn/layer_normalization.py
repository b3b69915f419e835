"""LayerNormalization."""

from __future__ import annotations

import numpy as np

from nodes.elementwise.arithmetic import require_floats
from nodes.node import Node, Step
from nodes.reduction.statistics import (
    bind_centring,
    bind_inverse_root,
    statistic_of,
)
from nodes.registry import implements
from nodes.support.axes import normalize_axis
from nodes.support.steps import call, copy, in_float32, in_order
from tensor_map.dtypes import Array, dtype_from_code
from tensor_map.errors import ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import broadcast_shapes, same_size
from tensor_map.sizes.specs import TensorSpec


@implements("LayerNormalization")
class LayerNormalization(Node):
    axis: int = -1
    epsilon: float = 1e-5
    stash_type: int = 1  # some exporters write 0, which is no type, for the default

    overwritable = (0,)

    def determine_output_shape(
        self, x: TensorSpec, scale: TensorSpec, bias: TensorSpec | None = None
    ) -> tuple[TensorSpec, ...]:
        require_floats(x)
        axis = normalize_axis(self.axis, x.rank)
        shape = broadcast_shapes(x.shape, scale.shape, () if bias is None else bias.shape)
        if len(shape) != x.rank:
            raise ShapeError("its scale or bias has more axes than its input")
        for size, broadcast in zip(x.shape, shape, strict=True):
            same_size(size, broadcast, "the sizes of the input and its scale or bias")
        kept = (*x.shape[:axis], *[1] * (x.rank - axis))
        statistic = TensorSpec(dtype_from_code(self.stash_type or 1), kept)
        return x.without_value(), statistic, statistic

    @in_float32
    def bind(
        self,
        x: Array,
        scale: Array,
        bias: Array | None = None,
        *,
        outputs: tuple[Array, Array | None, Array | None],
        scratch: Scratch,
    ) -> Step:
        axes = tuple(range(self.axis % x.ndim, x.ndim))
        mean, inverse = statistic_of(x, axes, scratch), statistic_of(x, axes, scratch)
        out = scratch.like(x) if outputs[0] is None else outputs[0]
        steps = [
            bind_centring(x, axes, out, mean, scratch),
            bind_inverse_root(out, axes, self.epsilon, inverse, scratch),
            call(np.multiply, out, inverse, out, dtype=out.dtype),
            call(np.multiply, out, scale, out),
        ]
        if bias is not None:
            steps.append(call(np.add, out, bias, out))
        for place, statistic in zip(outputs[1:], (mean, inverse), strict=True):
            if place is not None:
                steps.append(copy(statistic, place))
        return in_order(*steps)
