"""Fetches what the next block will read and write, a little in each step of this one's products.

A processor does not foresee a block's short runs, least of all those that are written, and waits
for each. So a walk lists them, and each tile takes one from the list for its inner loop to fetch.
"""

from __future__ import annotations

from typing import NamedTuple

from dataflow.native.codegen.builder import Builder, Variable
from dataflow.native.codegen.target import CACHE_LINE
from dataflow.native.codegen.values import Pointer, Value
from tensor_map.dtypes import INT32, INT64

_MOST_RECTANGLES = 6
_FIELDS = 5  # of a rectangle, in bytes: its address, rows, run, step, and what is fetched of a run
_FRACTION_BITS = 24


class Pace(NamedTuple):
    """The steps of a tile's inner loop. Dividing by them in each tile would slow a shallow one."""

    steps: Value
    reciprocal: Value

    @staticmethod
    def of(steps: Value) -> Pace:
        return Pace(steps, ((1 << _FRACTION_BITS) // steps.at_least(1).astype(INT32)).astype(INT64))


class Prefetches:
    """A stack of rectangles in memory. Its first word is their number."""

    def __init__(self, k: Builder, words: Pointer | None = None) -> None:
        self._k = k
        self.words = words or k.local(INT64, 1 + _MOST_RECTANGLES * _FIELDS)

    def clear(self) -> None:
        self.words[0] = 0

    def add(self, base: Pointer, offset: Value, rows: Value, run: Value, step: Value) -> None:
        """In elements. It is ignored if `base` is null, and may lie outside any buffer."""
        with self._k.when(base.is_given & (rows > 0)):
            size, is_one_run = base.dtype.itemsize, run == step
            rows, run = is_one_run.where(1, rows), is_one_run.where(rows * run, run)
            entry = self.words + (1 + self.words[0] * _FIELDS)
            entry[0], entry[1] = (base + offset).address, rows
            entry[2], entry[3], entry[4] = run * size, step * size, 0
            self.words[0] += 1

    def take(self, pace: Pace, address: Variable, share: Variable) -> None:
        """If any is left, sets where so many steps start to fetch and how far each goes on."""
        k, steps = self._k, pace.steps
        with k.when((self.words[0] > 0) & (steps > 0)):
            entry = self.words + (1 + (self.words[0] - 1) * _FIELDS)
            start, rows, run, step, done = (entry[at] for at in range(_FIELDS))
            taken = (run - done).at_most(steps * CACHE_LINE)
            address.value = start + done
            share.value = (taken * pace.reciprocal >> _FRACTION_BITS) + 1
            entry[4] = done + taken
            with k.when(done + taken >= run):
                entry[0], entry[1], entry[4] = start + step, rows - 1, 0
                self.words[0] -= (rows == 1).astype(INT64)
