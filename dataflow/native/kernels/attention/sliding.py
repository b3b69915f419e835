"""A cache of fixed length, which drops its oldest keys or values whenever it is full."""

from __future__ import annotations

from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.codegen.values import Value
from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.attention.operands import Heads, Strided
from dataflow.native.kernels.attention.softmax import clear
from tensor_map.dtypes import INT64, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import round_up

_WORK_PER_ELEMENT = 4


@kernel
def slide_rows(
    k: Builder,
    past: In,
    new: Heads,
    out: Out,
    spans: Annotated[In, INT64],
    spans_in_out: Annotated[Out, INT64],
    batch: Int,
    heads: Int,
    added: Int,
    capacity: Int,
    window: Int,
    room: Int,
    features: Int,
    drops: Int,
    *,
    dtype: DType,
) -> None:
    """Each head of `out` becomes the rows that `past` holds, `added` of `new`, then zeros.

    `past` has `capacity` rows and `out` has `room`. If it `drops`, the oldest rows go, as they do
    from the cache. `spans` count an item's keys before the new ones and in all, from the start of
    its text; `spans_in_out` receive the same from the start of `out`.
    """

    def resident(count: Value) -> Value:
        return count - round_up((count - capacity).at_least(0), capacity - window + 1)

    with k.loop(*k.share(batch * heads)) as index:
        item, head = index // heads, index % heads
        before, count = spans[2 * item], spans[2 * item + 1]
        held = resident(before)
        total = held + count - before
        dropped = (drops != 0).where(total - resident(count), 0)
        with k.when(head == 0):
            spans_in_out[2 * item], spans_in_out[2 * item + 1] = held - dropped, total - dropped
        target, kept = out + index * room * features, (held - dropped).at_least(0)
        k.copy(target, past + (index * capacity + held - kept) * features, kept * features)
        stop = (held + added - dropped).at_most(room)
        with k.loop(kept, stop) as row:
            k.copy(target + row * features, new.row(item, head, row + dropped - held), features)
        clear(k, target, stop * features, room * features)


def sliding_calls(
    context: LoweringContext,
    past: Entry,
    new: Strided,
    present: Entry | None,
    window: int,
    spans: Entry,
    spans_to_read: Entry,
) -> tuple[list[Call], Entry]:
    """The calls that write `present`, and the rows that the queries read, by `spans_to_read`.

    One query finds its whole window in the present. The first of several may not.
    """
    batch, heads, added, features = new.shape
    capacity = past.shape[2]

    def slide(out: Entry, spans_in_out: Entry, drops: bool) -> Call:
        return slide_rows(
            past=past,
            new=new.as_record(Heads),
            out=out,
            spans=spans,
            spans_in_out=spans_in_out,
            batch=batch,
            heads=heads,
            added=added,
            capacity=capacity,
            window=window,
            room=out.shape[2],
            features=features,
            drops=int(drops),
            dtype=past.dtype,
            work=out.size * _WORK_PER_ELEMENT,
        )

    if present is not None and added == 1:
        return [slide(present, spans_to_read, drops=True)], present
    whole = context.scratch((batch, heads, capacity + added, features), past.dtype)
    calls = [] if present is None else [slide(present, spans_to_read, drops=True)]
    return [*calls, slide(whole, spans_to_read, drops=False)], whole
