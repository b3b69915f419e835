"""A float32 product whose weights stay in 16 bits."""

from __future__ import annotations

import numpy as np

from nodes.linalg.products import multiply_step, product_shape
from nodes.node import Node, Step
from nodes.support.steps import call, in_float32, in_order
from tensor_map.dtypes import Array
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.specs import TensorSpec


class NarrowProduct(Node):
    """`a @ weights + bias`, for a constant matrix of float16 or bfloat16. A pass makes it."""

    transposed: bool = False

    takes_epilogue = True

    def determine_output_shape(
        self, a: TensorSpec, weights: TensorSpec, bias: TensorSpec | None = None
    ) -> TensorSpec:
        matrix = weights.shape[::-1] if self.transposed else weights.shape
        return a.with_shape(product_shape(a.shape, matrix))

    @in_float32
    def bind(
        self, a: Array, weights: Array, bias: Array | None = None, *, out: Array, scratch: Scratch
    ) -> Step:
        matrix = weights.T if self.transposed else weights
        rows = out.reshape(-1, matrix.shape[1])
        product = multiply_step(a.reshape(len(rows), len(matrix)), matrix, rows, scratch)
        if bias is None:
            return product
        return in_order(product, call(np.add, rows, bias.reshape(-1), rows))
