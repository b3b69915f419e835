"""The constants that passes compute, held once for all the graphs of a session."""

from __future__ import annotations

import weakref
from collections.abc import Hashable

from tensor_map.dtypes import UINT8, Array
from tensor_map.memory.paging import Pager, release
from tensor_map.sizes.specs import freeze
from tensor_map.values import are_equal

_SAMPLES = 256  # elements that tell most arrays apart
_CHUNK = 1 << 20  # bytes compared at a time


class ConstantPool:
    """Each set of fetched names is simplified apart, and so folds the same weights again.

    Equal results become one array here, which the weight store then packs once. `disk` is the one
    that the model came from, if they may be paged to it.
    """

    def __init__(self, disk: int | None = None) -> None:
        self.disk = disk
        self._arrays: dict[Hashable, weakref.ref[Array]] = {}

    def shared(self, constant: Array, pager: Pager) -> Array:
        """An array with the same bits: one that a graph already holds, or else the pager's copy."""
        if constant.dtype.hasobject:
            return constant
        samples = constant.reshape(-1)[:: constant.size // _SAMPLES | 1]
        key = (constant.dtype, constant.shape, samples.tobytes())
        known = self._arrays[key]() if key in self._arrays else None
        if known is None:
            kept = freeze(pager.keep(constant))
            self._arrays[key] = weakref.ref(kept)
            return kept
        if known is constant or _have_equal_bits(known, constant):
            release([known])
            return known
        return freeze(pager.keep(constant))


def _have_equal_bits(first: Array, second: Array) -> bool:
    first, second = first.reshape(-1).view(UINT8), second.reshape(-1).view(UINT8)
    chunks = (slice(start, start + _CHUNK) for start in range(0, len(first), _CHUNK))
    return all(are_equal(first[chunk], second[chunk]) for chunk in chunks)
