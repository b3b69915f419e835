"""Lowers spelled-out attention, and the repeating of heads where attention did not take it in."""

from __future__ import annotations

from dataflow.native.context import Epilogue, Lowered, LoweringContext, lowers
from dataflow.native.declining import decline
from dataflow.native.jit.calls import Call
from dataflow.native.kernels.attention.calls import Weighting, attention_call
from dataflow.native.kernels.attention.operands import (
    CacheEntry,
    as_stored,
)
from dataflow.native.kernels.attention.views import Views
from dataflow.native.kernels.fused.members import formula_after, lower_members
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.fused.attention import FusedAttention, RepeatHeads
from nodes.tensor.movement import Transpose
from tensor_map.memory.entries import Entry


@lowers(FusedAttention)
def lower_fused_attention(
    node: FusedAttention, context: LoweringContext, *inputs: Entry
) -> Lowered:
    calls = _in_one_kernel(node, context, dict(zip(node.names, inputs, strict=True)))
    if calls is not None:
        return calls
    if any(isinstance(entry, CacheEntry) for entry in inputs):
        decline("it reads a cache in place, and does not fit the one attention kernel")
    return lower_members(node, context, *inputs)


def _in_one_kernel(
    node: FusedAttention, context: LoweringContext, entries: dict[str, Entry]
) -> list[Call] | None:
    """None if its members must run one by one."""
    specs, parts = node.member_specs([entry.spec for entry in entries.values()]), node.parts
    scores, mix = node.members[parts.scores], node.members[parts.mix]
    formula, masks = formula_after(node, parts.scores, parts.softmax, specs)
    shape = specs[mix.outputs[0]].shape
    if formula is None or specs[scores.outputs[0]].shape[:-1] != shape[:-1]:
        return None
    views = Views(context, entries, specs)
    if not views.follow(node.members[: parts.scores]):
        return None
    query, key, value = (views[name] for name in (*scores.inputs, mix.inputs[1]))
    if value.factor != 1:
        return None
    query = views.ungrouped(query)
    if key.group != value.group:
        key, value = views.ungrouped(key), views.ungrouped(value)
    rank = len(key.stored.shape)
    keys = key.stored.transposed([*range(rank - 2), rank - 1, rank - 2])
    out, last = as_stored(context.out), node.members[-1]
    if isinstance(last, Transpose):
        order = last.order(len(shape))
        out = out.transposed([order.index(axis) for axis in range(len(shape))])
    masking = Epilogue(formula, [entries[name] for name in masks])
    weighting = Weighting(query.factor * key.factor, masking, zeroes_nan=parts.zeroes_nan)
    operands = (query.stored, keys, value.stored, out)
    return [*views.calls, attention_call(context, *operands, weighting, key.group)]


@lowers(RepeatHeads)
def lower_repeat_heads(node: RepeatHeads, context: LoweringContext, x: Entry) -> Lowered:
    batch, heads, length, features = x.shape
    each = length * features
    return strided_copy(x.dtype, (batch * heads, node.count, each), x, (each, 0, 1), context.out)
