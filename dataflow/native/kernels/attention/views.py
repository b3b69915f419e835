"""Follows the members of a fused node that only move or scale elements, as changes of strides."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Call, Strided
from dataflow.native.kernels.attention.operands import as_stored
from dataflow.native.kernels.strides import merge_axes
from dataflow.native.kernels.tensor.bits import as_bits
from dataflow.native.kernels.tensor.copies import copy_matrix, strided_copy
from nodes.fused.attention import RepeatHeads
from nodes.node import Node
from nodes.tensor.gather import Gather
from nodes.tensor.movement import Transpose
from tensor_map.memory.entries import Entry
from tensor_map.sizes.recording import allows_shortcut


class ScaledHeads(NamedTuple):
    """`factor` times some elements. Each stored head stands for `group` heads."""

    stored: Strided
    factor: float = 1.0
    group: int = 1


class Views:
    """The values that such members make, by name. `calls` copy those that no strides can say."""

    def __init__(
        self, context: LoweringContext, entries: Mapping[str, Entry], specs: Mapping[str, Any]
    ) -> None:
        self.calls: list[Call] = []
        self._context = context
        self._specs = specs
        self._views = {name: ScaledHeads(as_stored(entry)) for name, entry in entries.items()}

    def __getitem__(self, name: str) -> ScaledHeads:
        return self._views[name]

    def follow(self, members: Sequence[Node]) -> bool:
        """False if one of them would fail, or makes no element."""
        for member in members:
            view = self._made_by(member)
            if view is None:
                return False
            self._views[member.outputs[0]] = view
        return True

    def ungrouped(self, x: ScaledHeads) -> ScaledHeads:
        return x if x.group == 1 else ScaledHeads(self._copied(x.stored, x.group), x.factor)

    def _copied(self, x: Strided, group: int = 1) -> Strided:
        """The same in contiguous scratch, with each head stored as often as it is used."""
        shape, strides = [*x.shape], [*x.strides]
        if group > 1:
            shape[1:2], strides[1:2] = (shape[1] // group, group), (strides[1], 0)
        copy = self._context.scratch(x.shape, x.elements.dtype)
        self.calls.append(strided_copy(copy.dtype, shape, x.elements, strides, copy))
        return as_stored(copy)

    def _made_by(self, node: Node) -> ScaledHeads | None:
        shape = self._specs[node.outputs[0]].shape
        if node.op_type in ("Mul", "Div"):
            return self._scaled(node)
        x = self[node.inputs[0]]
        if isinstance(node, RepeatHeads):
            return ScaledHeads(x.stored._replace(shape=shape), x.factor, x.group * node.count)
        if isinstance(node, Transpose):
            order = node.order(len(shape))
            x = x if order[1:2] == (1,) else self.ungrouped(x)
            return x._replace(stored=x.stored.transposed(order))
        stored, factor, _ = self.ungrouped(x)
        if isinstance(node, Gather):
            index = self._specs[node.inputs[1]].value.item()
            made = _picked(stored, node.axis % len(stored.shape), index)
        elif math.prod(shape):
            copy_matrix.compile_ahead(dtype=as_bits(stored.elements.dtype))  # for a larger batch
            made = _reshaped(stored, shape) or _reshaped(self._copied(stored), shape)
        else:
            return None
        return None if made is None else ScaledHeads(made, factor)

    def _scaled(self, node: Node) -> ScaledHeads:
        x, number = self[node.inputs[0]], self._specs[node.inputs[1]].value
        if number is None or number.size != 1:
            x, number = self[node.inputs[1]], self._specs[node.inputs[0]].value
        factor = number.item() if node.op_type == "Mul" else 1 / number.item()
        return x._replace(factor=x.factor * factor)


def _picked(x: Strided, axis: int, index: int) -> Strided | None:
    if not -x.shape[axis] <= index < x.shape[axis]:
        return None
    others = [other for other in range(len(x.shape)) if other != axis]
    return x.transposed([axis, *others]).part(index % x.shape[axis])


def _reshaped(x: Strided, shape: Sequence[int]) -> Strided | None:
    """None where no strides can say it."""
    runs = merge_axes(x.shape, x.strides)
    left, stride, strides = 1, 0, []
    for size in reversed(shape):
        is_one = allows_shortcut(size, 1)
        if not is_one and allows_shortcut(left, 1):
            left, (stride,) = runs.pop()
        if left % size:
            return None
        strides.append(0 if is_one else stride)
        left, stride = left // size, stride * size
    return Strided(x.elements, shape, strides[::-1])
