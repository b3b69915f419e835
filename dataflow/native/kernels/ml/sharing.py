"""How much of a call's work threads can share, for kernels that share by rows."""

from __future__ import annotations

from dataflow.native.runtime.threads import WORK_PER_THREAD


def work_by_rows(rows: int, each: int, unit: int = 1) -> int:
    """A single unit of rows wakes no thread, however long it takes."""
    return rows * each if rows > unit else min(rows * each, WORK_PER_THREAD)
