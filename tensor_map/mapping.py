"""The typed tensor map: a plan's entries as arrays over real memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensor_map.dtypes import STRING, Array
from tensor_map.entries import Buffer, Cell, Entry
from tensor_map.memory import address_of
from tensor_map.specs import TensorSpec


class TensorMap(Mapping[str, Any]):
    """Each value's array by name. A dead value's bytes may by now hold a later value."""

    def __init__(
        self, entries: Mapping[str, Entry], block: Array, earlier: TensorMap | None = None
    ) -> None:
        self.entries = entries
        self.blocks: list[Array] = [*(earlier.blocks if earlier is not None else ()), block]
        self._outside: list[dict[Buffer, Any]] = [
            *(earlier._outside if earlier is not None else ()),
            {},
        ]

    @property
    def nbytes(self) -> int:
        return sum(len(block) for block in self.blocks)

    def addresses(self) -> list[int]:
        return [address_of(block) for block in self.blocks]

    def place(self, entry: Entry) -> Any:
        """The entry's array, or its `Cell` if it is no tensor."""
        buffer = entry.buffer
        if buffer is None:
            return entry.value
        if buffer.in_arena:
            return np.ndarray(entry.shape, entry.dtype, self.blocks[buffer.stage], entry.offset)
        outside = self._outside[buffer.stage]
        if not isinstance(entry.spec, TensorSpec):
            return outside.setdefault(buffer, Cell())
        if buffer not in outside:
            outside[buffer] = np.full(buffer.count, "", STRING)
        return outside[buffer][entry.start : entry.start + entry.size].reshape(entry.shape)

    def __getitem__(self, name: str) -> Any:
        return read(self.place(self.entries[name]))

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


def read(place: Array | Cell | None) -> Any:
    return place.value if isinstance(place, Cell) else place


def write(place: Array | Cell, value: Any) -> None:
    if isinstance(place, Cell):
        place.value = value
    else:
        place[...] = value


def detach(value: Any) -> Any:
    """A copy that shares no memory with `value`."""
    if isinstance(value, list):
        return [item.copy() if isinstance(item, np.ndarray | dict) else item for item in value]
    return value.copy() if isinstance(value, np.ndarray | dict) else value
