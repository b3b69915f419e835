"""Puts new keys or values after the past ones."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import (
    Int,
)
from dataflow.native.jit.calls import Call, Strided
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.attention.operands import (
    CacheEntry,
    InRows,
    MaybeRows,
    MaybeSpans,
    OutRows,
    as_stored,
)
from dataflow.native.kernels.attention.softmax import clear
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry

_WORK_PER_ELEMENT = 4


@kernel
def append_rows(
    k: Builder,
    past: MaybeRows,
    new: InRows,
    present: OutRows,
    spans: MaybeSpans,
    offset: Int,
    *,
    dtype: DType,
) -> None:
    """Each head of `present` becomes `offset` rows of `past`, those of `new`, then zeros.

    `spans` have each item's own offset; new rows past the end are then dropped. Without `past`, its
    `offset` rows are there already, and those that an item does not use are not cleared. The rows
    of `past` and `present` are contiguous.
    """
    (batch, heads, added, features), total = new.shape, present.shape[2]
    for item, head in each_index(k, batch, heads):
        kept, target = k.variable(offset), present.part(item, head)
        with k.when(spans.is_given):
            kept.value = spans[item, 0]
        with k.when(past.is_given):
            k.copy(target.start, past.pointer(item, head), kept.value * features)
        stop = (kept.value + added).at_most(total)
        with k.loop(kept.value, stop) as row:
            for some in new.chunks():
                target[row, some] = new[item, head, row - kept.value, some]
        untouched = past.is_given.where(0, offset)
        clear(k, target.start, stop.at_least(untouched) * features, total * features)


def append_call(
    past: Entry | None, new: Strided, present: Entry, spans: Entry | Strided | None = None
) -> Call:
    """A past that lies in a cache is not copied."""
    batch, heads, added, features = new.shape
    offset = 0 if past is None else past.shape[2]
    copied = None if isinstance(past, CacheEntry) else past
    moved = added if copied is None else offset + added
    return append_rows(
        past=copied,
        new=new,
        present=as_stored(present),
        spans=spans,
        offset=offset,
        dtype=present.dtype,
        work=batch * heads * moved * features * _WORK_PER_ELEMENT,
    )
