"""Memory in which a kernel's slips show: poisoned bytes, and buffers between guard pages.

A buffer can touch only one of its two guard pages, so `side` chooses which: "start" or "end".
A read or write beyond it ends the process, and pytest's fault handler names the test.
Windows has no `mprotect`, so there the pages between buffers are only poisoned.
"""

import ctypes
import mmap
import sys

import numpy as np

from dataflow.execution.native_workspace import NativeWorkspace
from dataflow.execution.numpy_workspace import NumpyWorkspace
from dataflow.machine import table
from dataflow.machine.words import State
from dataflow.native.runtime import threads
from dataflow.planning import arena
from dataflow.planning.boundary import Boundary
from tensor_map.memory import allocation
from tensor_map.memory.layout import Layout
from tensor_map.memory.working_memory import WorkingMemory
from tensor_map.sizes.dimensions import round_up
from tensor_map.sizes.recording import Replayed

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
    reserve = allocation.Arena.reserve
    _copies.clear()  # the last test's sessions are gone

    def poisoned(arena, *arguments, **named):
        grew = reserve(arena, *arguments, **named)
        if grew:
            poison(arena.block)
        return grew

    patch.setattr(allocation.Arena, "reserve", poisoned)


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

    def allocate(self, of_each=list):
        """`of_each` gives the values of recorded sizes."""
        nbytes, *guards = of_each([self.nbytes, *self.guards])
        if _LIBC is None:
            return poison(np.empty(nbytes, np.uint8))
        block = poison(np.frombuffer(mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE), np.uint8))
        for offset in guards:
            page = ctypes.c_void_p(allocation.address_of(block) + offset)
            if _LIBC.mprotect(page, ctypes.c_size_t(PAGE), 0):
                raise OSError(ctypes.get_errno(), "cannot make a guard page")
        return block


_copies = {}  # of constants, by side and bytes, each with the original to keep its address taken
_LIBC = None if sys.platform == "win32" else ctypes.CDLL(None, use_errno=True)
_byte_bounds = getattr(np.lib, "array_utils", np).byte_bounds  # NumPy 2 moved it


def guard_buffers(patch, side):
    """Guard all that kernels are given: values, scratch, constants and packed weights."""
    lay_out = arena.lay_out_for_any_sizes
    offer_memory = NativeWorkspace._offer_memory

    def guarded_layout(spans):
        if len(spans) > _MOST_GUARDED:
            return lay_out(spans)
        return GuardedLayout.of([span.nbytes for span in spans], side)

    def guard(working, plan, sizes):
        nbytes, object_count = sizes.of_each([plan.layout.nbytes, plan.object_count])
        is_guarded = isinstance(plan.layout, GuardedLayout)
        working.give_back()
        working.reserve(0 if is_guarded else nbytes, object_count, 0)
        if is_guarded:
            working.arena.block = plan.layout.allocate(sizes.of_each)

    def make_native_room(workspace):
        linked = workspace._running
        steps = linked.table.kernel_steps()
        workspace._withdraw_memory()
        guard(workspace.memory, steps.arena, Replayed(steps.token, linked.sizes))
        offer_memory(workspace)
        workspace.state[State.ARENA_BYTES] = -1  # so that the next stage asks again

    def make_numpy_room(workspace, sized, beside):
        workspace._unbind()
        guard(workspace.memory, sized.stage.arena, sized.sizes)

    copies = _copies.setdefault(side, {})

    def guarded_address(array):
        if array is threads.pool:  # workers read it for as long as the process lives
            return allocation.address_of(array)
        start, end = _byte_bounds(array)
        if (start, end) not in copies:
            copies[start, end] = (array, _guarded_copy(start, end - start, side))
        copy = copies[start, end][1]
        return allocation.address_of(copy) + allocation.address_of(array) - start

    # Every stage gets a new arena, and what enters and leaves it is copied between guard pages too.
    patch.setattr(arena, "lay_out_for_any_sizes", guarded_layout)
    patch.setattr(WorkingMemory, "holds", lambda *_: False)
    patch.setattr(NativeWorkspace, "make_room", make_native_room)
    patch.setattr(NumpyWorkspace, "_reserve", make_numpy_room)
    patch.setattr(Boundary, "_may_share", lambda boundary, entry: False)
    patch.setattr(table, "_address_of_array", guarded_address)


def _guarded_copy(address, nbytes, side):
    layout = GuardedLayout.of([nbytes], side)
    copy = layout.allocate()[layout.offsets[0] :]
    ctypes.memmove(allocation.address_of(copy), address, nbytes)
    return copy
