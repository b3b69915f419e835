"""The typed tensor map: a plan's entries as arrays over real memory."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensor_map.dtypes import STRING, Array
from tensor_map.entries import Buffer, Entry, Holder
from tensor_map.memory import address_of
from tensor_map.specs import TensorSpec

_MUTABLE = (np.ndarray, dict)


@dataclass
class _Stages:
    """Each stage's memory. The maps of one run share it, so many stages take linear time."""

    blocks: list[Array] = field(default_factory=list)
    addresses: array[int] = field(default_factory=lambda: array("q"))
    outside: list[dict[Buffer, Any]] = field(default_factory=list)

    def first(self, count: int) -> _Stages:
        if count == len(self.blocks):
            return self
        return _Stages(self.blocks[:count], self.addresses[:count], self.outside[:count])


class TensorMap(Mapping[str, Any]):
    """Each value's array by name. A dead value's bytes may by now hold a later value."""

    def __init__(
        self, entries: Mapping[str, Entry], block: Array, earlier: TensorMap | None = None
    ) -> None:
        self.entries = entries
        self.depth: int = 0 if earlier is None else earlier.depth + 1
        self._stages: _Stages = _Stages() if earlier is None else earlier._stages.first(self.depth)
        self._stages.blocks.append(block)
        self._stages.addresses.append(address_of(block))
        self._stages.outside.append({})

    @property
    def nbytes(self) -> int:
        return sum(map(len, self._stages.blocks[: self.depth + 1]))

    def addresses(self) -> Sequence[int]:
        return self._stages.addresses[: self.depth + 1]

    def place(self, entry: Entry) -> Any:
        """The entry's array, or its `Holder` if it is no tensor."""
        buffer = entry.buffer
        if buffer is None:
            return entry.value
        if buffer.in_arena:
            block = self._stages.blocks[buffer.stage]
            return np.ndarray(entry.shape, entry.dtype, block, entry.offset)
        outside = self._stages.outside[buffer.stage]
        if not isinstance(entry.spec, TensorSpec):
            return outside.setdefault(buffer, Holder())
        if buffer not in outside:
            outside[buffer] = np.full(buffer.count, "", STRING)
        return outside[buffer][entry.start : entry.start + entry.size].reshape(entry.shape)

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


def detach(value: Any) -> Any:
    """A copy that shares no memory with `value`."""
    if isinstance(value, list):
        return [item.copy() if isinstance(item, _MUTABLE) else item for item in value]
    return value.copy() if isinstance(value, _MUTABLE) else value
