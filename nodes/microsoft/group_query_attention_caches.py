"""The forms in which GroupQueryAttention keeps its keys or values, for its NumPy step."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensor_map.dtypes import INT8, UINT8, Array
from tensor_map.sizes.dimensions import round_up

_ZERO_OF_FOUR_BITS = 8


class Cache(NamedTuple):
    """With `bits`, it holds integers that `scale` multiplies; of two in a byte, the first is low.

    With a `window`, its length is fixed, and it drops its oldest rows whenever it is full.
    """

    past: Array | None
    present: Array | None
    scale: Array | None
    bits: int
    window: int | None

    def extend(self, item: int, new: Array, before: int, count: int) -> Array:
        """Writes an item's present, where `new` follows `before` rows and makes them `count`.

        Returns the last rows, as floats: all that it had, and the new ones.
        """
        rows = self._encoded(new)
        if self.past is not None:
            rows = np.concatenate([self.past[item, :, : self._resident(before)], rows], 1)
        stop = self._resident(before) + count - before  # any rows after it are padding
        if self.present is not None:
            kept = rows[:, stop - self._resident(count) :][:, : self.present.shape[2]]
            self.present[item, :, : kept.shape[1]] = kept
            self.present[item, :, kept.shape[1] :] = 0
        return self._decoded(rows[:, :stop], new)

    def _resident(self, count: int) -> int:
        """How many of that many rows it holds. It drops all but a window's worth at once."""
        if self.window is None or self.past is None or count <= self.past.shape[2]:
            return count
        capacity: int = self.past.shape[2]
        return count - round_up(count - capacity, capacity - self.window + 1)

    def _scales(self, like: Array) -> Array:
        assert self.scale is not None
        return self.scale.reshape(() if self.scale.size == 1 else (len(like), 1, -1))

    def _encoded(self, rows: Array) -> Array:
        if not self.bits:
            return rows
        bound = 1 << self.bits - 1
        codes: Array = np.rint(rows / self._scales(rows)).clip(-bound, bound - 1).astype(INT8)
        if self.bits == 8:
            return codes
        even = np.pad(codes, ((0, 0), (0, 0), (0, codes.shape[2] % 2)))
        halves = (even + _ZERO_OF_FOUR_BITS).astype(UINT8)
        return np.asarray(halves[..., ::2] | halves[..., 1::2] << 4)

    def _decoded(self, codes: Array, like: Array) -> Array:
        if not self.bits:
            return codes
        if self.bits == 4:
            halves = np.stack([codes & 15, codes >> 4], 3).reshape(*codes.shape[:2], -1)
            codes = halves[..., : like.shape[2]].astype(INT8) - _ZERO_OF_FOUR_BITS
        floats: Array = codes * self._scales(like)
        return floats
