"""Puts new keys or values after the past ones."""

from __future__ import annotations

from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import Int, MaybeIn
from dataflow.native.codegen.values import Pointer
from dataflow.native.jit.calls import Call, Inside
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.attention.operands import (
    CacheEntry,
    Heads,
    MaybeHeads,
    OutHeads,
    Strided,
)
from dataflow.native.kernels.attention.softmax import clear
from tensor_map.dtypes import INT64, DType
from tensor_map.memory.entries import Entry

_WORK_PER_ELEMENT = 4


@kernel
def append_rows(
    k: Builder,
    past: MaybeHeads,
    new: Heads,
    present: OutHeads,
    spans: Annotated[MaybeIn, INT64],
    batch: Int,
    heads: Int,
    offset: Int,
    added: Int,
    total: Int,
    features: Int,
    *,
    dtype: DType,
) -> None:
    """Each head of `present` becomes `offset` rows of `past`, `added` of `new`, then zeros.

    `spans` has each item's own offset at its even places; new rows past `total` are then dropped.
    Without `past`, its `offset` rows are there already, and those that an item does not use are not
    cleared. The rows of `past` and `present` are contiguous.
    """
    with k.loop(*k.share(batch * heads)) as index:
        item, head, kept = index // heads, index % heads, k.variable(offset)
        with k.when(spans.address != 0):
            kept.value = spans[2 * item]
        target: Pointer = present.row(item, head)
        with k.when(past.start.address != 0):
            k.copy(target, past.row(item, head), kept.value * features)
        stop = (kept.value + added).at_most(total)
        with k.loop(stop - kept.value) as row:
            source, line = new.row(item, head, row), target + (kept.value + row) * features
            for chunk in k.chunks(features, k.target.lanes(dtype)):
                chunk.store(line, chunk.load(source))
        untouched = (past.start.address == 0).where(offset, 0)
        clear(k, target, stop.at_least(untouched) * features, total * features)


def append_call(
    past: Entry | None, new: Strided, present: Entry, spans: Entry | Inside | None = None
) -> Call:
    """The features of `new` are adjacent. A past that lies in a cache is not copied."""
    batch, heads, added, features = new.shape
    offset = 0 if past is None else past.shape[2]
    if past is None or isinstance(past, CacheEntry):
        source, moved = MaybeHeads(start=None, item=0, head=0, position=0, feature=0), added
    else:
        source, moved = Strided.of(past).as_record(MaybeHeads), offset + added
    return append_rows(
        past=source,
        new=new.as_record(Heads),
        present=Strided.of(present).as_record(OutHeads),
        spans=spans,
        batch=batch,
        heads=heads,
        offset=offset,
        added=added,
        total=present.shape[2],
        features=features,
        dtype=present.dtype,
        work=batch * heads * moved * features * _WORK_PER_ELEMENT,
    )
