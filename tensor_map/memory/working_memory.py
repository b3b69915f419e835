"""One caller's memory, which its runs use again and again."""

from __future__ import annotations

import numpy as np

from tensor_map.dtypes import STRING
from tensor_map.memory.allocation import Arena, check_memory
from tensor_map.memory.large_results import LargeResults
from tensor_map.memory.scratch import Scratch
from tensor_map.memory.weights import WeightStore

#: Memory is given back after this many runs in a row have each needed under this share of it,
#: if it is more than so many bytes.
PATIENCE, SHARE, WORTH_GIVING_BACK = 256, 4, 1 << 20


class WorkingMemory:
    """All of a run's stages share it: what one hands on to the next lies outside."""

    def __init__(self, limit: int, weights: WeightStore) -> None:
        self.limit = limit
        self.weights = weights
        self.give_back()

    def give_back(self) -> None:
        """Arrays that were made from it stay valid, and keep their part."""
        self.arena = Arena(self.limit)
        #: Text, lists and dicts. Between stages it holds none.
        self.objects = np.empty(0, STRING)
        self.scratch = Scratch(self.limit, weights=self.weights)
        self.large_results = LargeResults()

    @property
    def room(self) -> int:
        """What the limit leaves for the arena and the values beside it."""
        return self.limit - self.weights.nbytes

    def holds(self, nbytes: int, object_count: int, beside: int) -> bool:
        """Whether a stage that needs so much can run, with `beside` more bytes in slots."""
        capacity = len(self.arena.block)
        return nbytes <= capacity <= self.room - beside and object_count <= len(self.objects)

    def reserve(self, nbytes: int, object_count: int, beside: int) -> None:
        """Makes it so. Drop all that was made from it first, or the old and the new coexist."""
        needed = nbytes + object_count * STRING.itemsize + beside + self.weights.nbytes
        check_memory(needed, self.limit, "the arena for these inputs")
        capacity, spare = len(self.arena.block), self.limit - needed
        if not nbytes <= capacity <= nbytes + spare:
            self.arena, self.large_results = Arena(self.limit), LargeResults()
            doubled = min(2 * capacity, nbytes + spare // 2)
            self.arena.reserve(nbytes, wanted=doubled)
        if object_count > len(self.objects):
            self.objects = np.empty(max(object_count, 2 * len(self.objects)), STRING)
