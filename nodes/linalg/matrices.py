"""Operators on the matrices that a tensor's last two axes hold: Trilu, EyeLike, Det."""

from __future__ import annotations

import numpy as np

from nodes.elementwise.arithmetic import require_floats
from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import (
    require_integers,
    require_least_rank,
    require_one_element,
    require_rank,
)
from nodes.support.steps import assign, copy, in_float32, in_order, zero_of
from tensor_map.dtypes import BOOL, Array, dtype_from_code
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.specs import TensorSpec


@implements("Trilu")
class Trilu(Node):
    upper: bool = True

    def determine_output_shape(self, x: TensorSpec, k: TensorSpec | None = None) -> TensorSpec:
        require_least_rank(x, "the input", 2)
        if k is not None:
            require_integers(k, "k")
            require_one_element(k, "k")
        return x.without_value()

    def bind(self, x: Array, k: Array | None = None, *, out: Array, scratch: Scratch) -> Step:
        height, width = x.shape[-2:]
        rows, columns, zero = np.arange(height)[:, None], np.arange(width), zero_of(x.dtype)
        is_outside, outside = np.less if self.upper else np.greater, scratch(x.shape[-2:], BOOL)

        def step() -> None:
            diagonal = 0 if k is None else min(max(k.item(), -height), width)
            np.copyto(out, x)
            np.copyto(out, zero, where=is_outside(columns, rows + diagonal, outside))

        return step


@implements("EyeLike")
class EyeLike(Node):
    dtype: int | None = None
    k: int = 0

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_rank(x, "the input", 2)
        return x.with_dtype(x.dtype if self.dtype is None else dtype_from_code(self.dtype))

    def bind(self, x: Array, *, out: Array) -> Step:
        diagonal = out.diagonal(min(max(self.k, -out.shape[0]), out.shape[1]))
        diagonal.flags.writeable = True
        return in_order(copy(0, out), copy(1, diagonal))


@implements("Det")
class Det(Node):
    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_floats(x)
        require_least_rank(x, "the input", 2)
        same_size(x.shape[-2], x.shape[-1], "the counts of rows and columns")
        return x.with_shape(x.shape[:-2])

    @in_float32
    def bind(self, x: Array, *, out: Array) -> Step:
        return assign(out, np.linalg.det, x)
