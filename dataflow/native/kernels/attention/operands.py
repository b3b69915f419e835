"""How attention's kernels take tensors [item, head, position, feature] that lie in any order."""

from __future__ import annotations

from typing import Annotated, TypeAlias

from dataflow.native.codegen.parameters import AnyTensor, InTensor, MaybeTensor, OutTensor, Strides
from dataflow.native.jit.calls import Strided, strides_of
from tensor_map.dtypes import INT64, Array
from tensor_map.memory.entries import Entry
from tensor_map.sizes.specs import Spec

Heads: TypeAlias = Annotated[InTensor, Strides(4)]
AnyHeads: TypeAlias = Annotated[AnyTensor, Strides(4)]

#: The features of these are adjacent.
InRows: TypeAlias = Annotated[InTensor, Strides(4, is_adjacent=True)]
MaybeRows: TypeAlias = Annotated[MaybeTensor, Strides(4, is_adjacent=True)]
OutRows: TypeAlias = Annotated[OutTensor, Strides(4, is_adjacent=True)]

#: For each item, how many of its keys come before its queries, and how many it has in all.
MaybeSpans: TypeAlias = Annotated[MaybeTensor, INT64, Strides(2, is_adjacent=True)]
OutSpans: TypeAlias = Annotated[OutTensor, INT64]


class CacheEntry(Entry):
    """The first positions of `cache`, [item, head, capacity, feature]. It is not contiguous."""

    __slots__ = ("cache",)

    def __init__(self, spec: Spec, cache: Array) -> None:
        super().__init__(spec)
        self.cache = cache


def as_stored(entry: Entry) -> Strided:
    elements = entry.cache if isinstance(entry, CacheEntry) else entry
    return Strided(elements, entry.shape, strides_of(elements.shape))


def by_head(entry: Entry, heads: int | None) -> Strided:
    """An entry of rank 4 as it is, or [item, position, heads * feature] in that order."""
    if entry.rank == 4:
        return as_stored(entry)
    assert heads is not None
    batch, length, features = entry.shape
    size = features // heads
    return Strided(entry, (batch, heads, length, size), (length * features, size, features, 1))


def some_heads(x: Strided, first: int, count: int) -> Strided:
    return x._replace(shape=(x.shape[0], count, *x.shape[2:])).moved(first * x.strides[1])
