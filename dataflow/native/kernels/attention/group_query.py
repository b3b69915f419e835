"""GroupQueryAttention: find each item's keys, rotate, append and attend."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.parameters import (
    In,
    Int,
    MaybeIn,
)
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, decline_empty, require_dtype
from dataflow.native.jit.calls import Call, Strided
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.attention.appending import append_call
from dataflow.native.kernels.attention.calls import Weighting, attention_call, capping_and_masking
from dataflow.native.kernels.attention.operands import (
    OutSpans,
    as_stored,
    by_head,
    some_heads,
)
from dataflow.native.kernels.attention.rotary import Angles, rotation_call
from dataflow.native.kernels.attention.sliding import sliding_calls
from nodes.microsoft.group_query_attention import (
    GroupQueryAttention,
    GroupQueryInputs,
    room_for_keys,
)
from tensor_map.dtypes import INT32, INT64
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import minimum


@kernel
def spans_of_last_keys(
    k: Builder,
    last_keys: Annotated[In, INT32],
    query_counts: Annotated[MaybeIn, INT32],
    spans: OutSpans,
    queries: Int,
    past: Int,
    room: Int,
) -> None:
    with k.loop(spans.shape[0]) as item:
        count = last_keys[item].astype(INT64) + 1
        most = count.at_most(queries)
        added = k.variable(most)
        with k.when(query_counts.is_given):
            added.value = query_counts[item].astype(INT64)
        k.fail_if((count < 1) | (count > room) | (added.value < 0) | (added.value > most))
        k.fail_if(count - added.value > past)
        spans[item, 0], spans[item, 1] = count - added.value, count


@lowers(GroupQueryAttention, takes_empty=True)
def lower_group_query_attention(
    node: GroupQueryAttention, context: LoweringContext, *entries: Entry | None
) -> Lowered:
    given, (y, *presents, shown) = GroupQueryInputs(*entries), context.outputs
    dtype, bias = given.query.dtype, given.attention_bias
    require_dtype(given.query, FLOATS)
    if y is None or shown is not None:
        decline("its scores are read, or its result is not")
    if not given.query.size:
        decline_empty()
    if node.cache_bits:
        decline("its cache is quantised")
    if node.sliding_window_cache and bias is not None:
        decline("it has both a sliding cache and a bias")
    query, key, value = _split_by_head(node, given)
    batch, heads, queries, size = query.shape
    room, past = room_for_keys(given, presents), given.past_length
    if node.sliding_window_cache:
        if (total := given.total_sequence_length.tensor.sizes()) is None:
            decline("its total length is not known before the run")
        room = past = total[0]
    elif given.only_reads:
        room = minimum(room, past)
    spans = context.scratch((batch, 2), INT64)
    calls = [
        spans_of_last_keys(
            last_keys=given.seqlens_k,
            query_counts=given.query_seqlens,
            spans=spans,
            queries=queries,
            past=past,
            room=room if bias is None else minimum(room, bias.shape[3]),
        )
    ]

    def turned(x: Strided) -> Strided:
        out, angles = as_stored(context.scratch(x.shape, dtype)), _angles(given, spans)
        tables = (given.cos_cache, given.sin_cache)
        calls.append(rotation_call(x, out, *tables, angles, node.rotary_interleaved))
        return out

    if node.do_rotary:
        query, key = turned(query), key if given.only_reads else turned(key)
    spans_to_read = context.scratch((batch, 2), INT64) if node.sliding_window_cache else spans

    def extended(past: Entry, new: Strided, present: Entry | None) -> tuple[list[Call], Entry]:
        """The calls that write the present, and the keys or values that the queries read."""
        if node.sliding_window_cache:
            window = node.local_window_size
            return sliding_calls(context, past, new, present, window, spans, spans_to_read)
        if given.only_reads:  # so the past gives as many rows as the item has in all
            totals = as_stored(spans).moved(1)
            return [append_call(past, new, present, totals)] if present else [], past
        present = present or context.scratch((batch, node.kv_num_heads, room, size), dtype)
        return [append_call(past, new, present, spans)], present

    key_calls, keys = extended(given.past_key, key, presents[0])
    value_calls, values = extended(given.past_value, value, presents[1])
    calls += key_calls + value_calls
    sinks = given.head_sink
    if sinks is None and node.smooth_softmax == 1:
        sinks = context.constant(np.zeros(heads, dtype))
    cap = max(node.softcap, 0)
    masking = capping_and_masking(context, dtype, cap, [] if bias is None else [bias])
    weighting = Weighting(
        node.scale_for(size),
        masking,
        node.reach,
        spans=spans_to_read,
        sinks=sinks,
        zeroes_empty_rows=True,
    )
    operands = (query, as_stored(keys), as_stored(values), by_head(y, heads))
    return [*calls, attention_call(context, *operands, weighting, heads // node.kv_num_heads)]


def _split_by_head(
    node: GroupQueryAttention, given: GroupQueryInputs
) -> tuple[Strided, Strided, Strided]:
    heads, shared = node.num_heads, node.kv_num_heads
    query = by_head(given.query, node.heads_in_query(given))
    if given.key is not None:
        return query, by_head(given.key, shared), by_head(given.value, shared)
    return (
        some_heads(query, 0, heads),
        some_heads(query, heads, shared),
        some_heads(query, heads + shared, shared),
    )


def _angles(given: GroupQueryInputs, spans: Entry) -> Angles:
    if given.position_ids is None:
        return Angles(Strided(spans, (spans.shape[0], 1), (2, 0)), counts_up=True)
    is_first_prompt = given.total_sequence_length.tensor.sizes() == (given.query.shape[1],)
    return (
        Angles.counting_from(given.position_ids) if is_first_prompt else Angles(given.position_ids)
    )
