"""Aligned blocks of memory, and the limit on them."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tensor_map.dtypes import UINT8, Array, DType
from tensor_map.errors import MemoryLimitError
from tensor_map.process.control_groups import memory_limits
from tensor_map.process.uninterrupted import imported_here
from tensor_map.sizes.dimensions import round_up

ALIGNMENT = 64
_WRITABLE = 0x200
# An array type of ctypes would do too, but each new length would make a class.
_memory_view = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def aligned(nbytes: int) -> int:
    return round_up(nbytes, ALIGNMENT)


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def memory_at(address: int, nbytes: int) -> memoryview:
    """The caller keeps those bytes alive."""
    view: memoryview = _memory_view(address, nbytes, _WRITABLE)
    return view


def aligned_zeros(shape: Sequence[int], dtype: DType) -> Array:
    memory = np.zeros(math.prod(shape) * dtype.itemsize + ALIGNMENT, UINT8)
    return np.ndarray(shape, dtype, memory, -address_of(memory) % ALIGNMENT)


def process_memory() -> int:
    """The most that this process can have: the least of RAM, its container and its rlimit."""
    limits = [sys.maxsize, *memory_limits()]
    if sys.platform == "win32":
        status = _MemoryStatus(length=ctypes.sizeof(_MemoryStatus))
        ctypes.windll.kernel32.GlobalMemoryStatusEx(ctypes.byref(status))
        limits += [status.physical, status.virtual]  # zeros, if it failed
    else:
        resource = imported_here("resource")
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


class _MemoryStatus(ctypes.Structure):
    """Windows' MEMORYSTATUSEX."""

    _fields_ = (
        ("length", ctypes.c_uint32),
        ("load", ctypes.c_uint32),
        ("physical", ctypes.c_uint64),
        ("free_physical", ctypes.c_uint64),
        ("page_file", ctypes.c_uint64),
        ("free_page_file", ctypes.c_uint64),
        ("virtual", ctypes.c_uint64),
        ("free_virtual", ctypes.c_uint64),
        ("free_extended", ctypes.c_uint64),
    )


def format_bytes(count: float) -> str:
    count = min(count, 1e300)
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.3g} PiB"


def check_memory(nbytes: int, limit: int, what: str) -> None:
    if nbytes > limit:
        raise MemoryLimitError(
            f"{what} needs {format_bytes(nbytes)}, over the memory limit of {format_bytes(limit)}"
        )


class Arena:
    """A block that grows. Growing replaces it; views of the old block stay valid."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.block = aligned_zeros((0,), UINT8)

    def reserve(self, nbytes: int, what: str = "the arena", wanted: int = 0) -> bool:
        """Make room for `nbytes`, or for `wanted` if it can. Says whether the block is new."""
        if nbytes <= len(self.block):
            return False
        check_memory(nbytes, self.limit, what)
        for size in (min(max(nbytes, wanted, 2 * len(self.block)), self.limit), nbytes):
            with suppress(MemoryError, ValueError):
                self.block = aligned_zeros((size,), UINT8)
                return True
        raise MemoryLimitError(
            f"{what} needs {format_bytes(nbytes)}: the system has no such memory"
        )
