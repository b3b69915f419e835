"""Matrix products."""

from __future__ import annotations

import numpy as np

from nodes.axes import require_integers, require_rank, same_shape
from nodes.node import Node, Step
from nodes.registry import register
from nodes.steps import call, in_float32, in_order
from tensor_map.assumptions import broadcast_shapes, same_size
from tensor_map.dimensions import Shape
from tensor_map.dtypes import Array
from tensor_map.errors import ExecutionError, ShapeError
from tensor_map.memory import Scratch
from tensor_map.specs import TensorSpec


def product_shape(a: Shape, b: Shape) -> Shape:
    """NumPy's rule for `a @ b`."""
    if not a or not b:
        raise ShapeError("a scalar is no matrix")
    same_size(a[-1], b[-2] if len(b) > 1 else b[0], "the inner dimensions")
    return (*broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@register("MatMul")
class MatMul(Node):
    def determine_output_shape(self, a: TensorSpec, b: TensorSpec) -> TensorSpec:
        return a.with_shape(product_shape(a.shape, b.shape))

    @in_float32
    def bind(self, a: Array, b: Array, *, out: Array) -> Step:
        if a.ndim > 2 and b.ndim == 2 and a.size:  # one large product beats many small ones
            a, out = a.reshape(-1, len(b)), out.reshape(-1, b.shape[1])
        return call(np.matmul, a, b, out)


@register("Gemm")
class Gemm(Node):
    alpha: float = 1.0
    beta: float = 1.0
    transA: bool = False
    transB: bool = False
    broadcast: bool = True  # before opset 7

    def determine_output_shape(
        self, a: TensorSpec, b: TensorSpec, c: TensorSpec | None = None
    ) -> TensorSpec:
        require_rank(a, "A", 2)
        require_rank(b, "B", 2)
        shape = product_shape(
            a.shape[::-1] if self.transA else a.shape, b.shape[::-1] if self.transB else b.shape
        )
        if c is not None:
            require_rank(c, "C", 0, 1, 2)
            for size, broadcast in zip(shape, broadcast_shapes(shape, c.shape), strict=True):
                same_size(size, broadcast, "the sizes of the product and C")
        return a.with_shape(shape)

    @in_float32
    def bind(
        self, a: Array, b: Array, c: Array | None = None, *, out: Array, scratch: Scratch
    ) -> Step:
        steps = [call(np.matmul, a.T if self.transA else a, b.T if self.transB else b, out)]
        if self.alpha != 1:
            steps.append(call(np.multiply, out, self.alpha, out, casting="unsafe"))
        if c is not None and self.beta != 0:
            scaled = c if self.beta == 1 else scratch.like(c)
            if self.beta != 1:
                steps.append(call(np.multiply, c, self.beta, scaled, casting="unsafe"))
            steps.append(call(np.add, out, scaled, out))
        return in_order(*steps)


@register("GroupedMatMul")
class GroupedMatMul(Node):
    """The standard's own body would copy a weight matrix for every token."""

    transB: bool = False

    def determine_output_shape(
        self, x: TensorSpec, weights: TensorSpec, groups: TensorSpec, bias: TensorSpec | None = None
    ) -> TensorSpec:
        require_rank(x, "the input", 2)
        require_rank(weights, "the weight tensor", 3)
        require_rank(groups, "group_indices", 2)
        require_integers(groups, "the group indices")
        matrix = weights.shape[:0:-1] if self.transB else weights.shape[1:]
        rows, width = product_shape(x.shape, matrix)
        rows = same_size(rows, groups.shape[0], "the counts of tokens")
        if bias is not None:
            same_shape(bias.shape, (weights.shape[0], width), "the bias's shape and (groups, N)")
        return x.with_shape((rows, groups.shape[1], width))

    @in_float32
    def bind(
        self, x: Array, weights: Array, groups: Array, bias: Array | None = None, *, out: Array
    ) -> Step:
        matrices = weights.swapaxes(1, 2) if self.transB else weights

        def step() -> None:
            for group in np.unique(groups):
                if not 0 <= group < len(matrices):
                    raise ExecutionError(f"group {group} is out of range for {len(matrices)}")
                rows, choices = np.nonzero(groups == group)
                product = x[rows] @ matrices[group]
                out[rows, choices] = product if bias is None else product + bias[group]

        return step
