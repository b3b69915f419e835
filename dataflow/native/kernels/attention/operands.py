"""How attention's kernels address tensors that lie in any order, or in a cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from dataflow.native.codegen.parameters import AnyIn, In, Int, MaybeIn, Out, Record
from dataflow.native.codegen.values import Operand, Pointer
from dataflow.native.jit.calls import Inside, strides_of
from dataflow.native.kernels.strides import merge_axes
from tensor_map.dtypes import Array
from tensor_map.memory.entries import Entry
from tensor_map.sizes.recording import allows_shortcut
from tensor_map.sizes.specs import Spec


class Heads(Record):
    """Elements as [item, head, position, feature], and the stride of each axis, in elements."""

    start: In
    item: Int
    head: Int
    position: Int
    feature: Int

    def row(self, item: Operand, head: Operand, position: Operand = 0) -> Pointer:
        return self.start + (self.item * item + self.head * head + self.position * position)


class OutHeads(Heads):
    start: Out


class MaybeHeads(Heads):
    start: MaybeIn


class AnyHeads(Heads):
    start: AnyIn


Kind = TypeVar("Kind", bound=Heads)


class CacheEntry(Entry):
    """The first positions of `cache`, [item, head, capacity, feature]. It is not contiguous."""

    __slots__ = ("cache",)

    def __init__(self, spec: Spec, cache: Array) -> None:
        super().__init__(spec)
        self.cache = cache


class Strided(NamedTuple):
    """`factor` times some elements of `source`. Each stored head stands for `group` heads."""

    source: Entry | Array
    shape: Sequence[int]
    strides: Sequence[int]
    start: int = 0
    factor: float = 1.0
    group: int = 1

    @staticmethod
    def of(entry: Entry) -> Strided:
        if isinstance(entry, CacheEntry):
            return Strided(entry.cache, entry.shape, strides_of(entry.cache.shape))
        return Strided(entry, entry.shape, strides_of(entry.shape))

    @staticmethod
    def by_head(entry: Entry, heads: int | None) -> Strided:
        """An entry of rank 4 as it is, or [item, position, heads * feature] in that order."""
        if entry.rank == 4:
            return Strided.of(entry)
        assert heads is not None
        batch, length, features = entry.shape
        size = features // heads
        return Strided(entry, (batch, heads, length, size), (length * features, size, features, 1))

    def some_heads(self, first: int, count: int) -> Strided:
        shape = (self.shape[0], count, *self.shape[2:])
        return self._replace(shape=shape, start=self.start + first * self.strides[1])

    def transposed(self, order: Sequence[int]) -> Strided:
        shape, strides = ([one[axis] for axis in order] for one in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def reshaped(self, shape: Sequence[int]) -> Strided | None:
        """None where no strides can say it."""
        runs = merge_axes(self.shape, self.strides)
        left, stride, strides = 1, 0, []
        for size in reversed(shape):
            is_one = allows_shortcut(size, 1)
            if not is_one and allows_shortcut(left, 1):
                left, (stride,) = runs.pop()
            if left % size:
                return None
            strides.append(0 if is_one else stride)
            left, stride = left // size, stride * size
        return self._replace(shape=shape, strides=strides[::-1])

    @property
    def first(self) -> Inside | Array:
        """The address of its first element."""
        if isinstance(self.source, Entry):
            return Inside(self.source, self.start)
        return self.source.reshape(-1)[self.start :]

    def as_record(self, kind: type[Kind]) -> Kind:
        item, head, position, feature = [0] * (4 - len(self.strides)) + [*self.strides]
        return kind(start=self.first, item=item, head=head, position=position, feature=feature)
