"""The nodes that passes put in place of spelled-out attention, and of what leads to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nodes.fused.members import Fused
from nodes.node import Node, Step
from nodes.support.steps import call, copy, in_order
from tensor_map.dtypes import Array
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import broadcast_shapes
from tensor_map.sizes.specs import TensorSpec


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

    With `perm`, x is the input with its other axes transposed. The tables broadcast to x, or to
    its halves, which then share them.
    """

    perm: tuple[int, ...] | None = None

    def determine_output_shape(self, x: TensorSpec, cos: TensorSpec, sin: TensorSpec) -> TensorSpec:
        shape = tuple(x.shape[axis] for axis in self.perm or range(x.rank))
        broadcast_shapes(shape[:-1], cos.shape[:-1], sin.shape[:-1])  # raises if they do not fit
        return x.with_shape(shape)

    def bind(self, x: Array, cos: Array, sin: Array, *, out: Array, scratch: Scratch) -> Step:
        x = x.transpose(self.perm or range(x.ndim))
        (low, high), (out_low, out_high) = np.split(x, 2, -1), np.split(out, 2, -1)
        half, product = low.shape[-1], scratch.like(low)
        return in_order(
            call(np.multiply, low, cos[..., :half], out_low),
            call(np.multiply, high, sin[..., :half], product),
            call(np.subtract, out_low, product, out_low),
            call(np.multiply, high, cos[..., -half:], out_high),
            call(np.multiply, low, sin[..., -half:], product),
            call(np.add, out_high, product, out_high),
        )
