"""Normalisations that onnxruntime's tools fuse with the sum before them."""

from __future__ import annotations

import numpy as np

from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import normalize_axis, require_rank
from nodes.support.composite import Composite, Definition, Operand
from nodes.support.input_types import FLOATS, taking
from nodes.support.partial_specs import require_shape
from tensor_map.dtypes import FLOAT32, dtype_code
from tensor_map.sizes.specs import TensorSpec


@implements("SkipLayerNormalization", domain=MICROSOFT_DOMAIN)
class SkipLayerNormalization(Composite):
    """Normalises x + skip + bias. The outputs are that, its two statistics, and the sum."""

    epsilon: float = 1e-12

    input_rules = taking(x=FLOATS, skip="x", gamma="x", beta="x", bias="x")

    def define(
        self,
        graph: Definition,
        x: TensorSpec,
        skip: TensorSpec,
        gamma: TensorSpec,
        beta: TensorSpec | None = None,
        bias: TensorSpec | None = None,
    ) -> tuple[Operand, ...]:
        total = _sum_with_skip(graph, x, skip, bias)
        _require_features(x, gamma=gamma, beta=beta)
        if x.dtype.itemsize > 2 or not any(self.outputs[1:3]):
            operands = (total, gamma, beta)
            results = graph.add_several(3, "LayerNormalization", *operands, epsilon=self.epsilon)
            return (*results, total)
        wide = [None if one is None else _widened(graph, one) for one in (gamma, beta)]
        wide.insert(0, _unrounded_sum(graph, x, skip, bias))
        y, mean, inverse = graph.add_several(3, "LayerNormalization", *wide, epsilon=self.epsilon)
        return graph.add("Cast", y, to=dtype_code(x.dtype)), mean, inverse, total


@implements("SkipSimplifiedLayerNormalization", domain=MICROSOFT_DOMAIN)
class SkipSimplifiedLayerNormalization(Composite):
    """The same with the root mean square. The mean that it gives is zero."""

    epsilon: float = 1e-12

    input_rules = taking(x=FLOATS, skip="x", gamma="x", bias="x")

    def define(
        self,
        graph: Definition,
        x: TensorSpec,
        skip: TensorSpec,
        gamma: TensorSpec,
        bias: TensorSpec | None = None,
    ) -> tuple[Operand, ...]:
        total = _sum_with_skip(graph, x, skip, bias)
        _require_features(x, gamma=gamma)
        y = graph.add("RMSNormalization", total, gamma, epsilon=self.epsilon)
        if not any(self.outputs[1:3]):
            return y, None, None, total
        wide_total = _unrounded_sum(graph, x, skip, bias)
        inverse = _inverse_root_mean_square(graph, wide_total, [-1], self.epsilon)
        return y, graph.add("ConstantOfShape", graph.add("Shape", inverse)), inverse, total


@implements("SimplifiedLayerNormalization")
class SimplifiedLayerNormalization(Composite):
    """RMSNormalization before the standard had it. onnxruntime puts it in the default domain."""

    axis: int = -1
    epsilon: float = 1e-5
    stash_type: int = 1

    input_rules = taking(x=FLOATS, scale=FLOATS)

    def define(self, graph: Definition, x: TensorSpec, scale: TensorSpec) -> tuple[Operand, ...]:
        axes = list(range(normalize_axis(self.axis, x.rank), x.rank))
        y = graph.add("RMSNormalization", x, scale, axis=self.axis, epsilon=self.epsilon)
        if not any(self.outputs[1:]):
            return (y,)
        return y, _inverse_root_mean_square(graph, _widened(graph, x), axes, self.epsilon)


def _sum_with_skip(
    graph: Definition, x: TensorSpec, skip: TensorSpec, bias: TensorSpec | None
) -> str:
    """The bias is added first, so that it can join the product that makes `x`."""
    require_rank(x, "the input", 2, 3)
    require_rank(skip, "skip", *range(2, x.rank + 1))
    require_shape(skip, "skip", (*skip.shape[:-2], *x.shape[-2:]))
    _require_features(x, bias=bias)
    return graph.add("Add", x if bias is None else graph.add("Add", x, bias), skip)


def _unrounded_sum(
    graph: Definition, x: TensorSpec, skip: TensorSpec, bias: TensorSpec | None
) -> str:
    """For the statistics, which are float32 even where the sum is an output of 16 bits."""
    total = graph.add("Add", _widened(graph, x), _widened(graph, skip))
    return total if bias is None else graph.add("Add", total, _widened(graph, bias))


def _widened(graph: Definition, x: Operand) -> str:
    return graph.add("Cast", x, to=dtype_code(FLOAT32))


def _require_features(x: TensorSpec, **vectors: TensorSpec | None) -> None:
    for name, vector in vectors.items():
        if vector is not None:
            require_shape(vector, name, x.shape[-1:])


def _inverse_root_mean_square(
    graph: Definition, wide: Operand, axes: list[int], epsilon: float
) -> str:
    mean_square = graph.add("ReduceMean", graph.add("Mul", wide, wide), axes)
    root = graph.add("Sqrt", graph.add("Add", mean_square, np.float32(epsilon)))
    return graph.add("Reciprocal", root)
