"""What the kernels that score rows have in common."""

from __future__ import annotations

from dataflow.native.jit.calls import Shaped
from tensor_map.dtypes import Array
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import maximum


def rows_of(x: Entry | Array) -> Shaped:
    """With its last size as part of the variant. The model must fix that size."""
    *leading, width = x.shape
    return Shaped(x, x.shape, (*[None] * len(leading), int(width)))


def work_by_rows(rows: int, each: int, unit: int = 1) -> int:
    """The caller takes the first `unit` of rows itself, so those alone wake no thread."""
    return maximum(rows - unit, 0) * each
