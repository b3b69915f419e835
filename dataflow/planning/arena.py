"""Decides which buffers are written over, and where each one lies in the arena."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from dataflow.planning.actions import Action, Branch, Operation, Repeat
from tensor_map.memory.entries import Buffer, Entry, Home
from tensor_map.memory.layout import ArenaPlan, Lifetime, lay_out_for_any_sizes
from tensor_map.sizes.recording import allows_shortcut


def plan_arena(
    first: Iterable[Entry], actions: Sequence[Action], kept: Iterable[Entry], reuse: bool
) -> ArenaPlan:
    """`first` are written before the actions, and `kept` are read after them."""
    uses = _Uses()
    uses.touch(first)
    uses.follow(actions)
    uses.position += 1
    uses.touch(kept)
    if not reuse:
        uses.last = dict.fromkeys(uses.last, uses.position)
    for position, operation in uses.operations:
        if operation.overwritable:
            _write_in_place(operation, position, uses)
    roots = [buffer for buffer in uses.first if buffer.overwrites is None]
    for index, buffer in enumerate(roots):
        buffer.index = index
    for buffer in uses.first:
        if buffer.overwrites is not None:
            buffer.index = buffer.overwrites.index
    lifetimes = [Lifetime(one.nbytes, uses.first[one], uses.last[one]) for one in roots]
    for index, buffer in enumerate(uses.objects):
        buffer.index = index
    *starts, count = itertools.accumulate((one.count for one in uses.objects), initial=0)
    return ArenaPlan(lifetimes, lay_out_for_any_sizes(lifetimes), starts, count)


class _Uses:
    """The first and last position at which each buffer of the arena is used."""

    def __init__(self) -> None:
        self.position = 0
        self.first: dict[Buffer, int] = {}
        self.last: dict[Buffer, int] = {}
        self.operations: list[tuple[int, Operation]] = []
        self.objects: dict[Buffer, None] = {}  # the buffers beside the arena, in order
        self._touched: list[Buffer] = []

    def touch(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            buffer = entry.buffer
            if buffer is not None and buffer.home is Home.ARENA:
                self.first.setdefault(buffer, self.position)
                self.last[buffer] = self.position
                self._touched.append(buffer)
            elif buffer is not None and buffer.home is Home.OBJECTS:
                self.objects[buffer] = None

    def follow(self, actions: Sequence[Action]) -> None:
        for action in actions:
            self.position += 1
            if isinstance(action, Branch):
                self.touch([action.condition])
                for arm in action.arms:
                    self.follow(arm)
            elif isinstance(action, Repeat):
                self._follow_loop(action)
            else:
                self.touch(action.entries)
                self.operations.append((self.position, action))

    def _follow_loop(self, loop: Repeat) -> None:
        """What a body reads from outside lives to the loop's end, so it is never written over."""
        begins, earlier = self.position, len(self._touched)
        self.touch([loop.condition, *loop.filled])
        self.follow(loop.body)
        self.position += 1
        for buffer in self._touched[earlier:]:
            if self.first[buffer] <= begins:
                self.last[buffer] = self.position


def _write_in_place(operation: Operation, position: int, uses: _Uses) -> None:
    out, allowed = operation.outputs[0], operation.overwritable
    made = None if out is None else out.buffer
    if out is None or made is None or uses.first.get(made) != position:
        return
    for entry in operation.inputs:
        buffer = None if entry is None else entry.buffer
        if buffer is None or uses.last.get(buffer) != position:
            continue
        if allows_shortcut(buffer.count, out.size) and all(
            index in allowed
            and other.dtype == out.dtype
            and allows_shortcut(other.shape, out.shape)
            for index, other in enumerate(operation.inputs)
            if other is not None and other.buffer is buffer
        ):
            root = made.overwrites = buffer.overwrites or buffer
            uses.last[root] = uses.last[made]
            return
