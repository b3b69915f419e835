"""Memory in which a kernel's slips show: poisoned bytes, and buffers between guard pages.

A buffer can touch only one of its two guard pages, so `side` chooses which: "start" or "end".
A read or write beyond it ends the process, and pytest's fault handler names the test.
Windows has no `mprotect`, so there the pages between buffers are only poisoned.
"""

import ctypes
import mmap
import sys

import numpy as np

from dataflow.execution.workspace import Workspace
from dataflow.native.runtime import encoding, threads
from dataflow.planning import arena
from dataflow.planning.boundary import Boundary
from tensor_map import memory
from tensor_map.dimensions import round_up
from tensor_map.layout import Layout

SIDES = ("start", "end")
PAGE = mmap.PAGESIZE
POISON = 0x7FFF  # repeated, it is NaN in every float type and huge in every wider integer
_MOST_POISONED = 1 << 26  # bytes
_MOST_GUARDED = 2000  # buffers in a stage; the system limits how many mappings a process has


def poison(block):
    block[: min(len(block), _MOST_POISONED) // 2 * 2].view(np.uint16)[...] = POISON
    return block


def poison_arenas(patch):
    """New arenas and scratch space hold poison where they would hold zeros."""
    reserve = memory.Arena.reserve
    _copies.clear()  # the last test's sessions are gone

    def poisoned(arena, *arguments):
        grew = reserve(arena, *arguments)
        if grew:
            poison(arena.block)
        return grew

    patch.setattr(memory.Arena, "reserve", poisoned)


class GuardedLayout(Layout):
    """Each buffer on pages of its own. `guards` are the offsets of the pages between them."""

    @classmethod
    def of(cls, sizes, side):
        offsets, guards = [], [0]
        for size in sizes:
            start = guards[-1] + PAGE
            guards.append(start + round_up(size, PAGE))
            offsets.append(start if side == "start" else guards[-1] - size)
        layout = cls(offsets, guards[-1] + PAGE, sum(sizes))
        layout.guards = guards
        return layout

    def allocate(self):
        if _LIBC is None:
            return poison(np.empty(self.nbytes, np.uint8))
        block = poison(np.frombuffer(mmap.mmap(-1, self.nbytes, mmap.MAP_PRIVATE), np.uint8))
        for offset in self.guards:
            page = ctypes.c_void_p(memory.address_of(block) + offset)
            if _LIBC.mprotect(page, ctypes.c_size_t(PAGE), 0):
                raise OSError(ctypes.get_errno(), "cannot make a guard page")
        return block


_copies = {}  # of constants, by side and bytes, each with the original to keep its address taken
_LIBC = None if sys.platform == "win32" else ctypes.CDLL(None, use_errno=True)
_byte_bounds = getattr(np.lib, "array_utils", np).byte_bounds  # NumPy 2 moved it


def guard_buffers(patch, side):
    """Guard all that kernels are given: values, scratch, constants and packed weights."""
    lay_out, block_for = arena.lay_out, Workspace.block_for

    def guarded_layout(spans):
        if len(spans) > _MOST_GUARDED:
            return lay_out(spans)
        return GuardedLayout.of([span.nbytes for span in spans], side)

    def guarded_block(workspace, layout):
        if isinstance(layout, GuardedLayout):
            return layout.allocate()
        return block_for(workspace, layout)

    copies = _copies.setdefault(side, {})

    def guarded_address(array):
        if array is threads.pool:  # workers read it for as long as the process lives
            return memory.address_of(array)
        start, end = _byte_bounds(array)
        if (start, end) not in copies:
            copies[start, end] = (array, _guarded_copy(start, end - start, side))
        copy = copies[start, end][1]
        return memory.address_of(copy) + memory.address_of(array) - start

    patch.setattr(arena, "lay_out", guarded_layout)
    # Every size gets its exact layout, and feeds and results are copied between guard pages too.
    patch.setattr(arena.ArenaPlan, "layout_for", lambda plan, sizes, _: plan.exact_layout(sizes))
    patch.setattr(Boundary, "_may_share", lambda boundary, entry: False)
    patch.setattr(Workspace, "block_for", guarded_block)
    patch.setattr(encoding, "address_of", guarded_address)


def _guarded_copy(address, nbytes, side):
    layout = GuardedLayout.of([nbytes], side)
    copy = layout.allocate()[layout.offsets[0] :]
    ctypes.memmove(memory.address_of(copy), address, nbytes)
    return copy
