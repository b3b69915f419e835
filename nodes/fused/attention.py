"""The nodes that passes put in place of spelled-out attention, and of what leads to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nodes.fused.members import Fused
from nodes.node import Node, Step
from nodes.support.steps import call, copy, in_order
from tensor_map.dtypes import Array
from tensor_map.scratch import Scratch
from tensor_map.specs import TensorSpec


class AttentionParts(NamedTuple):
    """Positions among the members."""

    scores: int  # queries times keys; the members before it only move or scale elements
    softmax: int  # elementwise members stand between the two
    mix: int  # weights times values; a last member may transpose it
    zeroes_nan: bool  # whether the members between those two turn NaN weights to zero


class FusedAttention(Fused):
    """softmax(f(queries @ keys)) @ values, with the reshapes and transposes around it."""

    def __init__(self, members: Sequence[Node], parts: AttentionParts) -> None:
        super().__init__("FusedAttention", members)
        self.parts = parts


class RepeatHeads(Node):
    """Each head of [item, head, position, feature], `count` times in a row."""

    count: int

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        batch, heads, length, features = x.shape
        return x.with_shape((batch, heads * self.count, length, features))

    def bind(self, x: Array, *, out: Array) -> Step:
        return copy(x[:, :, None], out.reshape(*x.shape[:2], self.count, *x.shape[2:]))


class FusedRotary(Node):
    """`x * cos + concatenate([-high, low]) * sin`, for the halves of x's last axis.

    With `perm`, x is the input with its other axes transposed. The tables broadcast to x.
    """

    perm: tuple[int, ...] | None = None

    def determine_output_shape(self, x: TensorSpec, cos: TensorSpec, sin: TensorSpec) -> TensorSpec:
        return x.with_shape([x.shape[axis] for axis in self.perm or range(x.rank)])

    def bind(self, x: Array, cos: Array, sin: Array, *, out: Array, scratch: Scratch) -> Step:
        x, turned = x.transpose(self.perm or range(x.ndim)), scratch.like(out)
        (low, high), (turned_low, turned_high) = np.split(x, 2, -1), np.split(turned, 2, -1)
        return in_order(
            call(np.negative, high, turned_low),
            copy(low, turned_high),
            call(np.multiply, turned, sin, turned),
            call(np.multiply, x, cos, out),
            call(np.add, out, turned, out),
        )
