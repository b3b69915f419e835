"""The temporaries of NumPy steps."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence

import numpy as np

from tensor_map.dtypes import STRING, Array, DType
from tensor_map.memory.allocation import Arena, aligned, check_memory
from tensor_map.memory.weights import WeightStore


class Scratch:
    """Hands a NumPy step its temporaries. All steps share them, so none outlasts one call."""

    def __init__(self, limit: int = sys.maxsize, *, weights: WeightStore | None = None) -> None:
        self.limit = limit
        #: For what a step computes once from a constant input.
        self.weights = weights or WeightStore(limit)
        self._arena = Arena(limit)
        self._used = 0

    def __call__(self, shape: Sequence[int], dtype: DType) -> Array:
        if dtype == STRING:
            check_memory(math.prod(shape) * dtype.itemsize, self.limit, "scratch space")
            return np.empty(shape, STRING)
        start = self._used
        self._used += aligned(math.prod(shape) * dtype.itemsize)
        self._arena.reserve(self._used, "scratch space")
        return np.ndarray(shape, dtype, self._arena.block, start)

    def like(self, array: Array) -> Array:
        return self(array.shape, array.dtype)

    def next_step(self) -> None:
        self._used = 0
