"""A cache of fixed length, which drops its oldest keys or values whenever it is full."""

from __future__ import annotations

from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import (
    Int,
    InTensor,
    OutTensor,
)
from dataflow.native.codegen.values import Value
from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Call, Strided
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.attention.operands import (
    InRows,
    OutSpans,
)
from dataflow.native.kernels.attention.softmax import clear
from tensor_map.dtypes import INT64, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import round_up

_WORK_PER_ELEMENT = 4


@kernel
def slide_rows(
    k: Builder,
    past: InTensor,
    new: InRows,
    out: OutTensor,
    spans: Annotated[InTensor, INT64],
    spans_in_out: OutSpans,
    window: Int,
    drops: Int,
    *,
    dtype: DType,
) -> None:
    """Each head of `out` becomes the rows that `past` holds, those of `new`, then zeros.

    If it `drops`, the oldest rows go, as they do from the cache. `spans` count from the start of an
    item's text, and `spans_in_out` receive the same from the start of `out`.
    """
    (batch, heads, added, features), capacity, room = new.shape, past.shape[2], out.shape[2]

    def resident(count: Value) -> Value:
        return count - round_up((count - capacity).at_least(0), capacity - window + 1)

    for item, head in each_index(k, batch, heads):
        before, count = spans[item, 0], spans[item, 1]
        held = resident(before)
        total = held + count - before
        dropped = (drops != 0).where(total - resident(count), 0)
        with k.when(head == 0):
            spans_in_out[item, 0], spans_in_out[item, 1] = held - dropped, total - dropped
        target, kept = out.part(item, head), (held - dropped).at_least(0)
        k.copy(target.start, past.pointer(item, head, held - kept), kept * features)
        stop = (held + added - dropped).at_most(room)
        with k.loop(kept, stop) as row:
            k.copy(target.pointer(row), new.pointer(item, head, row + dropped - held), features)
        clear(k, target.start, stop * features, room * features)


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
            new=new,
            out=out,
            spans=spans,
            spans_in_out=spans_in_out,
            window=window,
            drops=int(drops),
            dtype=past.dtype,
            work=out.size * _WORK_PER_ELEMENT,
        )

    if present is not None and added == 1:
        return [slide(present, spans_to_read, drops=True)], present
    whole = context.scratch((batch, heads, capacity + added, features), past.dtype)
    calls = [] if present is None else [slide(present, spans_to_read, drops=True)]
    return [*calls, slide(whole, spans_to_read, drops=False)], whole
