"""How much of a call's work threads can share, for kernels that share by rows."""

from __future__ import annotations

from tensor_map.sizes.dimensions import maximum


def work_by_rows(rows: int, each: int, unit: int = 1) -> int:
    """The caller takes the first `unit` of rows itself, so those alone wake no thread."""
    return maximum(rows - unit, 0) * each
