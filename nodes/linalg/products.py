"""Matrix products."""

from __future__ import annotations

import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import require_integers, require_rank, same_shape
from nodes.support.steps import call, in_float32, in_order
from tensor_map.dtypes import Array, is_integer
from tensor_map.errors import OutOfRangeError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import broadcast_shapes, same_size
from tensor_map.sizes.dimensions import Shape
from tensor_map.sizes.specs import TensorSpec

_DEEPEST_SUM = 8192


def product_shape(a: Shape, b: Shape) -> Shape:
    """NumPy's rule for `a @ b`."""
    if not a or not b:
        raise ShapeError("a scalar is no matrix")
    same_size(a[-1], b[-2] if len(b) > 1 else b[0], "the inner dimensions")
    return (*broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def multiply_step(a: Array, b: Array, out: Array, scratch: Scratch) -> Step:
    """`np.matmul`. A very deep product is summed in blocks, since one running sum drifts."""
    depth = a.shape[-1]
    if depth <= _DEEPEST_SUM:
        return call(np.matmul, a, b, out)
    part = scratch.like(out)

    def step() -> None:
        out[...] = 0
        for first in range(0, depth, _DEEPEST_SUM):
            block = slice(first, first + _DEEPEST_SUM)
            np.matmul(a[..., block], b[block] if b.ndim == 1 else b[..., block, :], part)
            np.add(out, part, out)

    return step


@implements("MatMul")
class MatMul(Node):
    def determine_output_shape(self, a: TensorSpec, b: TensorSpec) -> TensorSpec:
        return a.with_shape(product_shape(a.shape, b.shape))

    @in_float32
    def bind(self, a: Array, b: Array, *, out: Array, scratch: Scratch) -> Step:
        if a.ndim > 2 and b.ndim == 2 and a.size:  # one large product beats many small ones
            a, out = a.reshape(-1, len(b)), out.reshape(-1, b.shape[1])
        return multiply_step(a, b, out, scratch)


def _scale(x: Array, factor: float, out: Array) -> Step:
    """Exact on integers where the factor is whole."""
    if is_integer(x.dtype) and factor.is_integer():
        return call(np.multiply, x, np.array(int(factor) % 2**64).astype(x.dtype), out)
    return call(np.multiply, x, factor, out, casting="unsafe")


@implements("Gemm")
class Gemm(Node):
    alpha: float = 1.0
    beta: float = 1.0
    transA: bool = False
    transB: bool = False
    broadcast: bool = True  # before opset 7

    def determine_output_shape(
        self, a: TensorSpec, b: TensorSpec, c: TensorSpec | None = None
    ) -> TensorSpec:
        if self.opset < 29:
            require_rank(a, "A", 2)
        require_rank(b, "B", 2)
        left = (*a.shape[:-2], *a.shape[-2:][::-1]) if self.transA else a.shape
        shape = product_shape(left, b.shape[::-1] if self.transB else b.shape)
        if c is not None:
            same_shape(shape, broadcast_shapes(shape, c.shape), "the shapes of the product and C")
        return a.with_shape(shape)

    @in_float32
    def bind(
        self, a: Array, b: Array, c: Array | None = None, *, out: Array, scratch: Scratch
    ) -> Step:
        left = a.swapaxes(-1, -2) if self.transA and a.ndim > 1 else a
        steps = [multiply_step(left, b.T if self.transB else b, out, scratch)]
        if self.alpha != 1:
            steps.append(_scale(out, self.alpha, out))
        if c is not None and self.beta != 0:
            scaled = c if self.beta == 1 else scratch.like(c)
            if self.beta != 1:
                steps.append(_scale(c, self.beta, scaled))
            steps.append(call(np.add, out, scaled, out))
        return in_order(*steps)


@implements("GroupedMatMul")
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
                    raise OutOfRangeError(f"group {group} is out of range for {len(matrices)}")
                rows, choices = np.nonzero(groups == group)
                product = x[rows] @ matrices[group]
                out[rows, choices] = product if bias is None else product + bias[group]

        return step
