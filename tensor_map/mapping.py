"""The typed tensor map: a plan's entries as arrays over real memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensor_map.dtypes import STRING, Array
from tensor_map.entries import Buffer, Entry, Holder, Home
from tensor_map.memory import address_of
from tensor_map.recording import Recording, Replayed
from tensor_map.specs import freeze

_MUTABLE = (np.ndarray, dict)


class TensorMap(Mapping[str, Any]):
    """Each value's array by name. A dead value's bytes may by now hold a later value.

    `offsets` says where each buffer of the arena lies in `block`, and `sizes` what each recorded
    size is. A name that it lacks is looked up in `earlier`.
    """

    def __init__(
        self,
        entries: Mapping[str, Entry],
        block: Array,
        earlier: TensorMap | None = None,
        *,
        offsets: Sequence[int] = (),
        sizes: Replayed | None = None,
    ) -> None:
        self.entries = entries
        self.block = block
        self.offsets = offsets
        self.sizes = sizes or Recording().as_recorded()
        #: The inputs and then the results, by slot. Between runs it holds only None.
        self.external: list[Any] = []
        self._earlier = earlier
        self._objects: dict[Buffer, Array | Holder] = {}

    @property
    def nbytes(self) -> int:
        return len(self.block) + (self._earlier.nbytes if self._earlier is not None else 0)

    def addresses(self) -> Sequence[int]:
        """Of each map's block, the earliest first."""
        earlier = self._earlier.addresses() if self._earlier is not None else ()
        return [*earlier, address_of(self.block)]

    def place(self, entry: Entry) -> Any:
        """The entry's array, or its `Holder` if it is no tensor. An external one is this run's."""
        buffer = entry.buffer
        if buffer is None:
            return entry.value
        shape, start = self.sizes.of_each(entry.shape), self.sizes.of(entry.start)
        if buffer.home is Home.ARENA:
            offset = self.offsets[buffer.index] + start * entry.dtype.itemsize
            return np.ndarray(shape, entry.dtype, self.block, offset)
        if not entry.is_tensor:
            return self._objects.setdefault(buffer, Holder())
        return self._elements(buffer)[start : start + self.sizes.of(entry.size)].reshape(shape)

    def release_objects(self) -> None:
        """Let go of a run's text, lists and dicts. The places stay."""
        for place in self._objects.values():
            if isinstance(place, Holder):
                place.value = None
            else:
                place.fill("")

    def _elements(self, buffer: Buffer) -> Any:
        if buffer.home is Home.EXTERNAL:
            return self.external[buffer.index].reshape(-1)
        if buffer.home is Home.CONSTANT:
            return buffer.elements
        if buffer.home is Home.SIZES:
            return freeze(np.array(self.sizes.of_each(buffer.elements)).astype(buffer.dtype))
        if buffer not in self._objects:
            self._objects[buffer] = np.full(self.sizes.of(buffer.count), "", STRING)
        return self._objects[buffer]

    def __getitem__(self, name: str) -> Any:
        if name not in self.entries and self._earlier is not None:
            return self._earlier[name]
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
