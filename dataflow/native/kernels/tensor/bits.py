"""Kernels that only move elements see them as integers, so one variant serves many dtypes."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from dataflow.native.declining import decline_dtype
from dataflow.native.jit.calls import Inside
from tensor_map.dtypes import Array, DType
from tensor_map.memory.entries import Entry

Elements: TypeAlias = Entry | Inside | Array


def as_bits(dtype: DType) -> DType | None:
    """The integer type that a kernel moves such elements as. None if they are wider than any."""
    return np.dtype(f"i{dtype.itemsize}") if dtype.itemsize <= 8 else None


def required_bits(dtype: DType) -> DType:
    """Like `as_bits`, for a lowering that declines wider elements."""
    bits = as_bits(dtype)
    if bits is None:
        decline_dtype(dtype)
    return bits


def seen_as(elements: Elements, dtype: DType) -> Inside | Array:
    """The same address, for a kernel that takes `dtype`."""
    if isinstance(elements, Entry):
        return Inside(elements, 0, dtype)
    if isinstance(elements, Inside):
        return elements._replace(seen_as=dtype)
    return elements.reshape(-1).view(dtype)
