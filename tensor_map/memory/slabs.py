"""Memory for packed weights: side by side, in the order of their use, and on huge pages.

A layer's weights alone are too small for a huge page. On small pages they stream from memory
markedly slower, most of all in a virtual machine.
"""

from __future__ import annotations

import math
import mmap
from collections.abc import Sequence

import numpy as np

from tensor_map.dtypes import UINT8, Array, DType
from tensor_map.memory.allocation import ALIGNMENT, address_of, aligned_zeros
from tensor_map.memory.weights import WeightStore
from tensor_map.process.interruptions import reraise_interruption, suppress_own
from tensor_map.sizes.dimensions import round_up

_HUGE_PAGE = 2 << 20
_LARGEST_SLAB = 64 << 20


def zeros_for_weights(store: WeightStore, shape: Sequence[int], dtype: DType) -> Array:
    """Like `aligned_zeros`. A slab is freed with the last of its arrays."""
    nbytes = math.prod(shape) * dtype.itemsize
    fits_in_cache = store.nbytes + nbytes < _HUGE_PAGE
    if fits_in_cache or not hasattr(mmap, "MADV_HUGEPAGE"):
        return aligned_zeros(shape, dtype)
    # A thread takes the spare bytes out while it carves them, so this needs no lock.
    spare: list[memoryview] = store.derived(zeros_for_weights, "spare bytes", list)
    try:
        free = spare.pop()
    except IndexError:
        free = memoryview(b"")
    if len(free) < nbytes:
        free = _new_slab(max(nbytes, min(4 * (store.nbytes + nbytes), _LARGEST_SLAB)))
    spare.append(free[round_up(nbytes, ALIGNMENT) :])
    return np.frombuffer(free[:nbytes], dtype).reshape(shape)


def _new_slab(nbytes: int) -> memoryview:
    """Pages that are never written take no memory."""
    nbytes = round_up(nbytes, _HUGE_PAGE)
    try:
        pages = mmap.mmap(-1, nbytes + _HUGE_PAGE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        reraise_interruption(error)
        raise MemoryError(str(error)) from error
    with suppress_own(OSError):  # the system may have no huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    first = -address_of(np.frombuffer(pages, UINT8)) % _HUGE_PAGE
    return memoryview(pages)[first : first + nbytes]
