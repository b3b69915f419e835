"""The typed tensor map: a plan's entries as arrays over real memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensor_map.dtypes import STRING, Array
from tensor_map.memory.entries import Buffer, Entry, Holder, Home
from tensor_map.sizes.recording import Replayed
from tensor_map.sizes.specs import freeze


class Region(NamedTuple):
    """An array that holds buffers, and where each starts in it, by the buffer's index."""

    array: Array
    starts: Sequence[int]


class Cell(Holder):
    """A holder whose value is the one element of an array, where kernels can reach it."""

    __slots__ = ("_element",)

    def __init__(self, element: Array) -> None:
        self._element = element

    @property
    def value(self) -> Any:
        return self._element[0]

    @value.setter
    def value(self, new: Any) -> None:
        self._element[:] = np.fromiter([new], STRING, 1)  # indexing would unwrap a scalar array


class TensorMap(Mapping[str, Any]):
    """Each value's array by name. A dead value's bytes may by now hold a later value.

    `sizes` says what each recorded size is, and `external` has the value in each slot.
    """

    def __init__(
        self,
        entries: Mapping[str, Entry],
        sizes: Replayed,
        arena: Region,
        objects: Region,
        external: Any = None,
    ) -> None:
        self.entries = entries
        self.sizes = sizes
        self.arena = arena
        self.objects = objects
        self.external = external

    @property
    def nbytes(self) -> int:
        return len(self.arena.array)

    def named(self, entries: Mapping[str, Entry]) -> TensorMap:
        """The same memory, with these names in it."""
        return TensorMap(entries, self.sizes, self.arena, self.objects, self.external)

    def place(self, entry: Entry) -> Any:
        """The entry's array, or its `Holder` if it is no tensor. An external one is this run's."""
        buffer = entry.buffer
        if buffer is None:
            return entry.value
        shape, start = self.sizes.of_each(entry.shape), self.sizes.of(entry.start)
        if buffer.home is Home.ARENA:
            offset = self.arena.starts[buffer.index] + start * entry.dtype.itemsize
            return np.ndarray(shape, entry.dtype, self.arena.array, offset)
        if entry.is_tensor:
            return self._elements(buffer)[start : start + self.sizes.of(entry.size)].reshape(shape)
        if buffer.home is Home.EXTERNAL:
            return Holder(self.external[buffer.index])
        return Cell(self._elements(buffer)[:1])

    def _elements(self, buffer: Buffer) -> Any:
        if buffer.home is Home.EXTERNAL:
            return self.external[buffer.index].reshape(-1)
        if buffer.home is Home.CONSTANT:
            return buffer.elements
        if buffer.home is Home.SIZES:
            return freeze(np.array(self.sizes.of_each(buffer.elements)).astype(buffer.dtype))
        return self.objects.array[self.objects.starts[buffer.index] :]

    def __getitem__(self, name: str) -> Any:
        return read(self.place(self.entries[name]))

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


def read(place: Array | Holder | None) -> Any:
    return place.value if isinstance(place, Holder) else place


def write(place: Array | Holder, value: Any) -> None:
    if isinstance(place, Holder):
        place.value = value
    else:
        place[...] = value
