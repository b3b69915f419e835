"""Lowers spelled-out attention, turning the nodes that move its operands into strides."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dataflow.native.context import Epilogue, Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Call, Inside
from dataflow.native.kernels.attention.heads import Extent, Heads, Weighting, attention_call
from dataflow.native.kernels.fused.members import formula_after, lower_members
from dataflow.native.kernels.strides import merge_axes, strides_of
from dataflow.native.kernels.tensor.copies import copy_rows, strided_copy
from nodes.fused.members import FusedAttention
from nodes.node import Node
from nodes.tensor.gather import Gather
from nodes.tensor.movement import Transpose
from tensor_map.entries import Entry


class Strided(NamedTuple):
    """`factor` times some of an entry's elements."""

    entry: Entry
    shape: Sequence[int]
    strides: Sequence[int]
    start: int = 0
    factor: float = 1.0

    @staticmethod
    def of(entry: Entry) -> Strided:
        return Strided(entry, entry.shape, strides_of(entry.shape))

    def transposed(self, order: Sequence[int]) -> Strided:
        shape, strides = ([one[axis] for axis in order] for one in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def reshaped(self, shape: Sequence[int]) -> Strided | None:
        """None where no strides can say it."""
        runs = merge_axes(self.shape, self.strides)
        left, stride, strides = 1, 0, []
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, (stride,) = runs.pop()
            if left % size:
                return None
            strides.append(stride if size != 1 else 0)
            left, stride = left // size, stride * size
        return self._replace(shape=shape, strides=strides[::-1])

    def copied(self, context: LoweringContext, calls: list[Call]) -> Strided:
        copy, source = context.scratch(self.shape, self.entry.dtype), Inside(self.entry, self.start)
        calls.append(strided_copy(copy.dtype, self.shape, source, self.strides, copy))
        return Strided.of(copy)._replace(factor=self.factor)

    def heads(self) -> Heads:
        return Heads(Inside(self.entry, self.start), [0] * (4 - len(self.shape)) + [*self.strides])


@lowers(FusedAttention)
def lower_fused_attention(
    node: FusedAttention, context: LoweringContext, *inputs: Entry
) -> Lowered:
    specs, parts = node.member_specs([entry.spec for entry in inputs]), node.parts
    scores, mix, dtype = node.members[parts.scores], node.members[parts.mix], context.out.dtype
    formula, others = formula_after(node, parts.scores, parts.softmax, specs)
    shape = specs[mix.outputs[0]].shape
    if formula is None or specs[scores.outputs[0]].shape[:-1] != shape[:-1]:
        return lower_members(node, context, *inputs)
    copy_rows(dtype.itemsize)  # a larger batch may need it
    entries = dict(zip(node.names, inputs, strict=True))
    views = {name: Strided.of(entry) for name, entry in entries.items()}
    calls: list[Call] = []
    for member in node.members[: parts.scores]:
        view = _follow(member, views, specs, context, calls)
        if view is None:
            return None
        views[member.outputs[0]] = view
    query, key, value = (views[name] for name in (*scores.inputs, mix.inputs[1]))
    if value.factor != 1:
        return lower_members(node, context, *inputs)
    query = query if query.strides[-1] in (0, 1) else query.copied(context, calls)
    rank = len(key.shape)
    key = key.transposed([*range(rank - 2), rank - 1, rank - 2])
    out, last = Strided.of(context.out), node.members[-1]
    if isinstance(last, Transpose):
        order = last.order(len(shape))
        out = out.transposed([order.index(axis) for axis in range(len(shape))])
    batch, heads, queries, width = (1, 1, *shape)[-4:]
    extent = Extent(batch, heads, queries, key.shape[-2], query.shape[-1], width)
    masking = Epilogue(formula, [entries[name] for name in others])
    weighting = Weighting(query.factor * key.factor, masking, None, parts.zeroes_nan)
    tensors = [one.heads() for one in (query, key, value, out)]
    return [*calls, attention_call(context, dtype, tensors, extent, weighting)]


def _follow(
    node: Node,
    views: Mapping[str, Strided],
    specs: Mapping[str, Any],
    context: LoweringContext,
    calls: list[Call],
) -> Strided | None:
    x, shape = views[node.inputs[0]], specs[node.outputs[0]].shape
    if isinstance(node, Transpose):
        return x.transposed(node.order(len(shape)))
    if isinstance(node, Gather):
        axis, index = node.axis % len(x.shape), specs[node.inputs[1]].value.item()
        if not -x.shape[axis] <= index < x.shape[axis]:
            return None
        start = x.start + index % x.shape[axis] * x.strides[axis]
        return x._replace(
            shape=shape, strides=[*x.strides[:axis], *x.strides[axis + 1 :]], start=start
        )
    if node.op_type in ("Mul", "Div"):
        number = specs[node.inputs[1]].value
        if number is None or number.size != 1:
            x, number = views[node.inputs[1]], specs[node.inputs[0]].value
        factor = number.item() if node.op_type == "Mul" else 1 / number.item()
        return x._replace(factor=x.factor * factor).reshaped(shape)
    if not math.prod(shape):
        return None
    return x.reshaped(shape) or x.copied(context, calls).reshaped(shape)
