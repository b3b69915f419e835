"""Matrix products with a bias, or with a transposed factor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from nodes.fused.members import Fused, joined_op_types
from nodes.linalg.products import multiply_step, product_shape
from nodes.node import Node, Step
from nodes.support.steps import call, in_order
from tensor_map.dtypes import Array
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.specs import TensorSpec


class Dense(Node):
    """`a @ weights + bias`, for a matrix of weights and a bias of one row. A pass makes it."""

    def determine_output_shape(
        self, a: TensorSpec, weights: TensorSpec, bias: TensorSpec
    ) -> TensorSpec:
        return a.with_shape(product_shape(a.shape, weights.shape))

    def bind(self, a: Array, weights: Array, bias: Array, *, out: Array, scratch: Scratch) -> Step:
        rows = out.reshape(-1, bias.size)
        return in_order(
            multiply_step(a.reshape(len(rows), len(weights)), weights, rows, scratch),
            call(np.add, rows, bias.reshape(-1), rows),
        )


class TransposedProduct(Fused):
    """A Transpose of the last two axes, and the MatMul whose right factor that is."""

    takes_epilogue: ClassVar[bool] = True

    def __init__(self, members: Sequence[Node]) -> None:
        super().__init__(joined_op_types(members), members)
