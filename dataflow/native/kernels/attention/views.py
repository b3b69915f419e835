"""Follows the members of a fused node that only move or scale elements, as changes of strides."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.kernels.attention.operands import Strided
from dataflow.native.kernels.tensor.bits import as_bits
from dataflow.native.kernels.tensor.copies import copy_matrix, strided_copy
from nodes.fused.attention import RepeatHeads
from nodes.node import Node
from nodes.tensor.gather import Gather
from nodes.tensor.movement import Transpose
from tensor_map.memory.entries import Entry


class Views:
    """The values that such members make, by name. `calls` copy those that no strides can say."""

    def __init__(
        self, context: LoweringContext, entries: Mapping[str, Entry], specs: Mapping[str, Any]
    ) -> None:
        self.calls: list[Call] = []
        self._context = context
        self._specs = specs
        self._views = {name: Strided.of(entry) for name, entry in entries.items()}

    def __getitem__(self, name: str) -> Strided:
        return self._views[name]

    def follow(self, members: Sequence[Node]) -> bool:
        """False if one of them would fail, or makes no element."""
        for member in members:
            view = self._made_by(member)
            if view is None:
                return False
            self._views[member.outputs[0]] = view
        return True

    def copied(self, x: Strided) -> Strided:
        """The same in contiguous scratch, with each head stored as often as it is used."""
        shape, strides = [*x.shape], [*x.strides]
        if x.group > 1:
            shape[1:2], strides[1:2] = (shape[1] // x.group, x.group), (strides[1], 0)
        copy = self._context.scratch(x.shape, x.source.dtype)
        self.calls.append(strided_copy(copy.dtype, shape, x.first, strides, copy))
        return Strided.of(copy)._replace(factor=x.factor)

    def ungrouped(self, x: Strided) -> Strided:
        return x if x.group == 1 else self.copied(x)

    def _made_by(self, node: Node) -> Strided | None:
        shape = self._specs[node.outputs[0]].shape
        if node.op_type in ("Mul", "Div"):
            return self._scaled(node)
        x = self[node.inputs[0]]
        if isinstance(node, RepeatHeads):
            return x._replace(shape=shape, group=x.group * node.count)
        if isinstance(node, Transpose):
            order = node.order(len(shape))
            return (x if order[1:2] == (1,) else self.ungrouped(x)).transposed(order)
        x = self.ungrouped(x)
        if isinstance(node, Gather):
            return _picked(x, node.axis % len(x.shape), self._specs[node.inputs[1]].value.item())
        if not math.prod(shape):
            return None
        copy_matrix.compile_ahead(dtype=as_bits(x.source.dtype))  # a larger batch may need it
        return x.reshaped(shape) or self.copied(x).reshaped(shape)

    def _scaled(self, node: Node) -> Strided:
        x, number = self[node.inputs[0]], self._specs[node.inputs[1]].value
        if number is None or number.size != 1:
            x, number = self[node.inputs[1]], self._specs[node.inputs[0]].value
        factor = number.item() if node.op_type == "Mul" else 1 / number.item()
        return x._replace(factor=x.factor * factor)


def _picked(x: Strided, axis: int, index: int) -> Strided | None:
    if not -x.shape[axis] <= index < x.shape[axis]:
        return None
    shape, strides = ([*one[:axis], *one[axis + 1 :]] for one in (x.shape, x.strides))
    start = x.start + index % x.shape[axis] * x.strides[axis]
    return x._replace(shape=shape, strides=strides, start=start)
