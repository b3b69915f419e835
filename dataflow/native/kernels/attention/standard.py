"""The Attention operator, on the fused attention kernel."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.formulas import Term
from dataflow.native.context import FLOATS, Epilogue, Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Call, Inside
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.native.kernels.attention.heads import Extent, Heads, Weighting, attention_call
from dataflow.native.kernels.strides import strides_of
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.nn.attention import Attention, scale_for
from tensor_map.dtypes import BOOL, INT64, DType, dtype_code
from tensor_map.entries import Entry
from tensor_map.specs import TensorSpec, freeze


@legacy_kernel
def mark_visible(k: Builder) -> None:
    """Which keys each query sees, as [batch, query, key]. `lengths` may be null."""
    visible, lengths = k.pointer(BOOL), k.pointer(INT64)
    batch, queries, keys, past, before, after = k.integers(6)
    with k.loop(batch) as item:
        length, offset = k.variable(keys), k.variable(past)
        with k.when(lengths.address != 0):
            length.value, offset.value = lengths[item], lengths[item] - queries
            k.fail_if((length.value < 0) | (length.value > keys))
        with k.loop(queries) as query, k.loop(keys) as key:
            distance = key - query - offset.value
            is_near = (distance >= -before) & (distance <= after)
            visible[(item * queries + query) * keys + key] = is_near & (key < length.value)


@lowers(Attention, takes_empty=True)
def lower_attention(
    node: Attention,
    context: LoweringContext,
    q: Entry,
    k: Entry,
    v: Entry,
    mask: Entry | None = None,
    past_key: Entry | None = None,
    past_value: Entry | None = None,
    lengths: Entry | None = None,
) -> Lowered:
    y, present_key, present_value, scores = context.outputs
    dtype = q.dtype
    if y is None or scores is not None or dtype not in FLOATS or v.dtype != dtype:
        return None
    if node.softmax_precision not in (None, dtype_code(dtype)) or not (
        q.size and k.size and v.size
    ):
        return None
    (batch, heads, queries, depth), query_heads = _by_head(q, node.q_num_heads)
    past = 0 if past_key is None else past_key.shape[2]
    total = past + k.shape[-2]
    if lengths is not None and lengths.dtype != INT64:
        return None
    if mask is not None and (
        mask.dtype not in (BOOL, dtype) or node.keys_covered(mask.shape, total) < total
    ):
        return None

    calls: list[Call] = []
    keys = _after(context, past_key, k, node.kv_num_heads, present_key, calls)
    values = _after(context, past_value, v, node.kv_num_heads, present_value, calls)
    masks = [] if mask is None else [mask]
    is_plain = lengths is None and node.reach in ((None, None), (None, 0))
    if not is_plain:
        masks.append(context.scratch((1 if lengths is None else batch, 1, queries, total), BOOL))
        reach = [total + queries if bound is None else bound for bound in node.reach]
        sizes = (masks[-1].shape[0], queries, total, past)
        calls.append(mark_visible()(masks[-1], lengths, *sizes, *reach))
    offset = past if is_plain and node.reach[1] == 0 else None
    _, shared, _, width = _by_head(v, node.kv_num_heads)[0]
    extent = Extent(batch, heads, queries, total, depth, width, heads // shared)
    out_heads = _by_head(y, heads)[1]
    sees_all = offset is None or offset + 1 == total
    if queries == 1 and sees_all and all(one.shape[-3:-2] in ((), (1,)) for one in masks):
        # A group's heads pass for the queries of one head, so its keys are read once.
        query_heads, out_heads = (
            _as_queries(one, extent.group) for one in (query_heads, out_heads)
        )
        extent = extent._replace(heads=shared, queries=extent.group, group=1)
    masking = _masking(dtype, node.softcap, masks)
    weighting = Weighting(scale_for(node.scale, depth), masking, offset, zeroes_empty_rows=True)
    tensors = [query_heads, keys, values, out_heads]
    return [*calls, attention_call(context, dtype, tensors, extent, weighting)]


def _by_head(x: Entry, heads: Any) -> tuple[tuple[int, ...], Heads]:
    if x.rank == 4:
        _, heads, length, size = x.shape
        return x.shape, Heads(x, (heads * length * size, length * size, size, 1))
    batch, length, features = x.shape
    size = features // heads
    return (batch, heads, length, size), Heads(x, (length * features, size, features, 1))


def _as_queries(heads: Heads, group: int) -> Heads:
    item, head, _, feature = heads.strides
    return Heads(heads.start, (item, head * group, head, feature))


def _after(
    context: LoweringContext,
    past: Entry | None,
    new: Entry,
    heads: Any,
    present: Entry | None,
    calls: list[Call],
) -> Heads:
    """The past keys or values followed by the new ones."""
    shape, source = _by_head(new, heads)
    if past is None and present is None:
        return source
    before = 0 if past is None else past.shape[2]
    present = present or context.scratch((*shape[:2], before + shape[2], shape[3]), new.dtype)
    whole = _by_head(present, heads)[1]
    if past is not None and before:
        strides = strides_of(past.shape)
        calls.append(strided_copy(new.dtype, past.shape, past, strides, present, whole.strides))
    target = Inside(present, before * shape[3])
    calls.append(strided_copy(new.dtype, shape, new, source.strides, target, whole.strides))
    return whole


def _masking(dtype: DType, cap: float, masks: list[Entry]) -> Epilogue:
    """The soft cap, then each mask: a bool rules keys out, and a float is added."""
    if not cap and not masks:
        return Epilogue()
    numbers = [Entry(TensorSpec.of(freeze(np.array(one, dtype)))) for one in (cap, -np.inf)]
    score, cap_at, lowest_at = 0, len(masks) + 1, len(masks) + 2
    terms: list[Term] = []

    def then(op_type: str, *sources: int) -> int:
        terms.append(Term(op_type, sources))
        return lowest_at + len(terms)

    if cap:
        score = then("Mul", then("Tanh", then("Div", score, cap_at)), cap_at)
    for at, mask in enumerate(masks, 1):
        score = (
            then("Where", at, score, lowest_at) if mask.dtype == BOOL else then("Add", score, at)
        )
    return Epilogue(tuple(terms), [*masks, *numbers])
