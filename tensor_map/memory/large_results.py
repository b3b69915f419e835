"""Results so large that the C library would give their pages back to the system at each call.

Fresh pages cost as much as a simple operator, so the bytes of the latest results are used again.
"""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Sequence

import numpy as np

from tensor_map.dtypes import STRING, UINT8, Array, DType

#: glibc keeps freed blocks up to this size.
LARGE_RESULT_BYTES = 32 << 20


class LargeResults:
    def __init__(self) -> None:
        #: Two, because a loop still holds its last result while it computes the next.
        self._lent: deque[tuple[weakref.ref[_Loan], Array]] = deque(maxlen=2)

    def make(self, shape: Sequence[int], dtype: DType) -> Array:
        """An array whose bytes no other array can reach."""
        if dtype == STRING:
            return np.empty(shape, dtype)
        loan = _Loan(self._block_for(math.prod(shape) * dtype.itemsize))
        self._lent.append((weakref.ref(loan), loan.block))
        return np.ndarray(shape, dtype, np.asarray(loan))

    def _block_for(self, nbytes: int) -> Array:
        for position, (loan, block) in enumerate(self._lent):
            if loan() is None and nbytes <= len(block) <= 2 * nbytes:
                del self._lent[position]
                return block
        return np.empty(nbytes, UINT8)


class _Loan:
    """The base of every array over a block, so it goes only after the last of them."""

    def __init__(self, block: Array) -> None:
        self.block = block
        self.__array_interface__ = block.__array_interface__
