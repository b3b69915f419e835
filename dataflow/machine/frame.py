"""A native run's slots, as Python reads and writes them."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from dataflow.machine import kinds
from dataflow.machine.c_interface import as_free
from dataflow.machine.words import SLOT_WORDS, Owner, Slot, State
from tensor_map.dtypes import INT64, STRING, Array
from tensor_map.memory.allocation import address_of
from tensor_map.process.releasing import Releasing
from tensor_map.sizes.specs import spec_of


class NativeFrame:
    """It keeps the workspace's `state` pointing at its words. Between runs every slot is empty."""

    def __init__(self, state: Array, count: int) -> None:
        self._state = state
        self._slots = np.zeros((0, SLOT_WORDS), INT64)
        self._objects = np.empty(0, STRING)
        self.reserve(count)

    def reserve(self, count: int) -> None:
        """Only between stages, since the slots may move."""
        if count > len(self._slots):
            slots, objects = np.zeros((2 * count, SLOT_WORDS), INT64), np.empty(2 * count, STRING)
            slots[: len(self._slots)], objects[: len(self._objects)] = self._slots, self._objects
            places = address_of(slots), address_of(objects)
            # Neither line calls or loops, so no signal's handler runs between them.
            self._state[State.SLOTS], self._state[State.SLOT_OBJECTS] = places
            self._slots, self._objects = slots, objects
        self._state[State.SLOT_COUNT] = max(count, self._state[State.SLOT_COUNT])

    def description(self, number: int) -> tuple[list[int], Any]:
        """The shape and the dtype of a slot that native code has described."""
        slot = self._slots[number]
        shape = slot[Slot.LENGTH :][: slot[Slot.RANK]].tolist()
        return shape, kinds.kind_for(int(slot[Slot.KIND]))

    def __getitem__(self, number: int) -> Any:
        slot = self._slots[number]
        address, _, nbytes, owner, _ = slot[: Slot.LENGTH].tolist()
        if owner == Owner.VALUE:
            return self._objects[number]
        shape, dtype = self.description(number)
        if owner == Owner.SLOT:  # a view may outlive the run, as in a traceback
            slot[Slot.OWNER] = Owner.BLOCK
            nbytes = max(nbytes, math.prod(shape) * dtype.itemsize)  # a feed's are not counted
            self._objects[number] = _Block(address, nbytes, int(self._state[State.FREE]))
        return np.ndarray(shape, dtype, np.asarray(self._objects[number]))

    def __setitem__(self, number: int, value: Any) -> None:
        if self._slots[number, Slot.OWNER] == Owner.SLOT:
            self[number]  # so that its bytes go with its object
        if isinstance(value, np.ndarray):
            value = _as_kernels_read_it(value)
            words = [address_of(value), kinds.word_for(value.dtype), value.nbytes]
            words += (Owner.VALUE, value.ndim, *value.shape)
        else:
            words = [0, kinds.word_for(spec_of(value)), 0, Owner.VALUE, 0]
        if number < self._state[State.FEED_COUNT]:  # each stage counts the feeds that it reads
            words[Slot.BYTES] = 0
        self._state[State.HELD] += words[Slot.BYTES] - self._slots[number, Slot.BYTES]
        self._objects[number : number + 1] = np.fromiter([value], STRING, 1)
        self._slots[number, : len(words)] = words


class _Block(Releasing):
    """Bytes that native code allocated. They are freed when the last array over them goes."""

    def __init__(self, address: int, nbytes: int, free: int) -> None:
        self.release = functools.partial(as_free(free), address)
        data = (address, False)
        self.__array_interface__ = {"data": data, "shape": (nbytes,), "typestr": "|u1"}


def _as_kernels_read_it(array: Array) -> Array:
    dtype = kinds.usual(array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype)
    is_plain = type(array) is np.ndarray and array.dtype.type is dtype.type and array.dtype.isnative
    if is_plain and array.flags.c_contiguous and array.flags.aligned:
        return array
    copy = np.empty(array.shape, dtype)
    copy[...] = array
    return copy
