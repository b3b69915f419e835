"""The Attention operator, on the fused attention kernel."""

from __future__ import annotations

from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.parameters import (
    In,
    Int,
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
)
from nodes.microsoft.vendor_attention import VendorAttention
from nodes.nn.attention import Attention, scale_for
from tensor_map.dtypes import BOOL, INT64, dtype_code
from tensor_map.memory.entries import Entry


@kernel
def spans_of_lengths(
    k: Builder,
    lengths: Annotated[In, INT64],
    spans: OutSpans,
    queries: Int,
    keys: Int,
) -> None:
    """Each item's queries are the last of its `lengths`."""
    with k.loop(spans.shape[0]) as item:
        k.fail_if((lengths[item] < 0) | (lengths[item] > keys))
        spans[item, 0], spans[item, 1] = lengths[item] - queries, lengths[item]


@lowers(Attention, VendorAttention, takes_empty=True)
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
    require_dtype(q, FLOATS)
    require_dtype(v, [dtype])
    require_dtype(mask, [BOOL, dtype])
    require_dtype(lengths, [INT64])
    if y is None or scores is not None:
        decline("its scores are read, or its result is not")
    if node.softmax_precision not in (None, dtype_code(dtype)):
        decline("its softmax_precision is not its inputs' type")
    if not (q.size and k.size and v.size):
        decline_empty()
    past = 0 if past_key is None else past_key.shape[2]
    total = past + k.shape[-2]
    if mask is not None and node.keys_covered(mask.shape, total) < total:
        decline("its mask is shorter than its keys")
    queries = q.shape[-2]
    offset = node.last_position(queries, past, total) - (queries - 1)
    if queries > 1 and offset != past:  # the kernel's queries stand side by side
        decline("its queries do not follow directly on its past keys")

    calls: list[Call] = []
    query, out = (by_head(one, node.q_num_heads) for one in (q, y))
    key = _after(context, past_key, by_head(k, node.kv_num_heads), present_key, calls)
    value = _after(context, past_value, by_head(v, node.kv_num_heads), present_value, calls)
    batch, heads, _, depth = query.shape
    spans = None
    if lengths is not None:
        spans = context.scratch((batch, 2), INT64)
        calls.append(spans_of_lengths(lengths=lengths, spans=spans, queries=queries, keys=total))
    masking = capping_and_masking(context, dtype, node.softcap, [] if mask is None else [mask])
    weighting = Weighting(
        scale_for(node.scale, depth), masking, node.reach, offset, spans, zeroes_empty_rows=True
    )
    group = heads // key.shape[1]
    return [*calls, attention_call(context, query, key, value, out, weighting, group)]


def _after(
    context: LoweringContext,
    past: Entry | None,
    new: Strided,
    present: Entry | None,
    calls: list[Call],
) -> Strided:
    """The past keys or values followed by the new ones."""
    if past is None and present is None:
        return new
    batch, heads, added, features = new.shape
    total = added + (0 if past is None else past.shape[2])
    present = present or context.scratch((batch, heads, total, features), new.elements.dtype)
    calls.append(append_call(past, new, present))
    return as_stored(present)
