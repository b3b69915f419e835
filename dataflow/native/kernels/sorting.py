"""Orders keys and their positions: by a heap, or by a bitonic sort that is all vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Operand, Pointer, Value
from tensor_map.dtypes import BOOL, INT64

#: The words after its items that a sort may write, on any target.
SORTING_ROOM = 8

_LAST = (np.iinfo(INT64).min, np.iinfo(INT64).max)  # the key and position that come after any other


class Item(NamedTuple):
    """The greater key comes first, and of equal keys the earlier position."""

    key: Value
    position: Value | None = None  # None where no two keys are equal

    @property
    def parts(self) -> list[Value]:
        return [self.key] if self.position is None else [self.key, self.position]

    def comes_before(self, other: Item) -> Value:
        if self.position is None or other.position is None:
            return self.key > other.key
        return (self.key > other.key) | (self.key == other.key) & (self.position < other.position)

    def with_lanes_swapped(self, bits: int) -> Item:
        """Each lane takes the one whose number differs in these bits."""
        picks = [lane ^ bits for lane in range(self.key.lanes)]
        return Item(*(part.shuffle(picks) for part in self.parts))

    def unless(self, condition: Value, other: Item) -> Item:
        pairs = zip(other.parts, self.parts, strict=True)
        return Item(*(condition.where(*pair) for pair in pairs))


class Items:
    """It has one array of words for each part of an item."""

    def __init__(self, k: Builder, parts: Sequence[Pointer]) -> None:
        self.k = k
        self.parts = parts

    def __getitem__(self, slot: Operand) -> Item:
        return self._load(slot, 1)

    def __setitem__(self, slot: Operand, item: Item) -> None:
        for part, value in zip(self.parts, item.parts, strict=True):
            (part + slot).store(value)

    def sort(self, count: Value) -> None:
        """Sorted runs are merged in pairs, so that their length doubles in each round.

        Every comparison puts the earlier item first, so those past the end can be skipped.
        """
        k, lanes = self.k, self.k.target.lanes(INT64)
        self[count] = Item(*(k.constant(last, INT64, lanes) for last in _LAST[: len(self.parts)]))
        with k.loop(0, count, lanes) as first:
            vector, short_run = self._load(first, lanes), 1
            while short_run < lanes:
                vector = _merged(k, _exchanged(k, vector, 2 * short_run - 1), short_run // 2)
                short_run *= 2
            self[first] = vector
        run = k.variable(lanes)
        with k.while_(lambda: run.value < count):
            self._exchange_vectors(count, run.value, is_mirrored=True)
            distance = k.variable(run.value >> 1)
            with k.while_(lambda: distance.value >= lanes):
                self._exchange_vectors(count, distance.value, is_mirrored=False)
                distance.value >>= 1
            with k.loop(0, count, lanes) as first:
                self[first] = _merged(k, self._load(first, lanes), lanes // 2)
            run.value *= 2

    def _exchange_vectors(self, count: Value, distance: Value, is_mirrored: bool) -> None:
        """Orders each item of a run of `distance` with its like, or mirror image, in the next."""
        k, lanes = self.k, self.k.target.lanes(INT64)
        mirror = lanes - 1 if is_mirrored else 0
        with (
            k.loop(distance, count, 2 * distance) as start,
            k.loop(start, (start + distance).at_most(count), lanes) as later,
        ):
            earlier = 2 * start - lanes - later if is_mirrored else later - distance
            first = self._load(earlier, lanes)
            second = self._load(later, lanes).with_lanes_swapped(mirror)
            swaps = second.comes_before(first)
            self[earlier] = first.unless(swaps, second)
            self[later] = second.unless(swaps, first).with_lanes_swapped(mirror)

    def _load(self, slot: Operand, lanes: int) -> Item:
        return Item(*((part + slot).load(lanes) for part in self.parts))


class Heap(Items):
    """Its root, in slot 0, is the item that comes last."""

    def arrange(self, size: Value) -> None:
        """Makes a heap of items in any order."""
        with self.k.loop(size >> 1) as done:
            slot = (size >> 1) - 1 - done
            self.sink(self[slot], slot, size)

    def sink(self, item: Item, start: Operand, size: Value) -> None:
        """Put `item` in the slot `start`, or below it where there are later ones."""
        k = self.k
        slot, limit = k.variable(start), k.variable(size)
        with k.while_(lambda: 2 * slot.value + 1 < limit.value):
            left = 2 * slot.value + 1
            right = (left + 1).at_most(size - 1)
            later = left + (self[left].comes_before(self[right])).astype(INT64)
            for sinks in k.either(item.comes_before(self[later])):
                if sinks:
                    self[slot.value], slot.value = self[later], later
                else:
                    limit.value = 0
        self[slot.value] = item


def _merged(k: Builder, vector: Item, distance: int) -> Item:
    """The last steps of a merge, between lanes that are `distance` apart and then ever nearer."""
    while distance:
        vector, distance = _exchanged(k, vector, distance), distance // 2
    return vector


def _exchanged(k: Builder, vector: Item, bits: int) -> Item:
    """Orders each pair of lanes whose numbers differ in these bits."""
    lanes, other = vector.key.lanes, vector.with_lanes_swapped(bits)
    is_earlier = k.constant([lane < lane ^ bits for lane in range(lanes)], BOOL, lanes)
    return vector.unless(other.comes_before(vector) == is_earlier, other)
