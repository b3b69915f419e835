"""Decides which buffers are written over, and where each one lies in the arena."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dataflow.planning.actions import Action, Branch, Operation, Repeat
from tensor_map.entries import Buffer, Entry, Home
from tensor_map.layout import Layout, Lifetime, lay_out
from tensor_map.recording import Replayed, allows_shortcut, is_recorded

_LARGE = 1 << 20  # bytes; beside the work on such a buffer, laying out again costs little


class ArenaPlan:
    """The buffers' lifetimes. Those whose sizes are recorded are laid out with room to grow."""

    def __init__(self, lifetimes: Sequence[Lifetime]) -> None:
        self.lifetimes = lifetimes
        varying = {id(one.nbytes): one.nbytes for one in lifetimes if is_recorded(one.nbytes)}
        self._varying = list(varying.values())
        self._which = {identity: index for index, identity in enumerate(varying)}  # of the above
        self._latest: tuple[Sequence[int], Layout] | None = None  # one value, for threads' sake

    def layout_for(self, sizes: Replayed, limit: int) -> Layout:
        """One that holds these sizes. It is the exact one at first, and near the `limit`."""
        needed, latest = sizes.of_each(self._varying), self._latest
        if latest is None:
            capacities = needed
        elif all(map(int.__le__, needed, latest[0])) and latest[1].nbytes <= limit:
            return latest[1]
        else:
            capacities = tuple(map(_grown, needed, latest[0]))
        layout = self._lay_out(capacities)
        if layout.nbytes > limit and capacities != needed:
            capacities, layout = needed, self._lay_out(needed)
        self._latest = (capacities, layout)
        return layout

    def exact_layout(self, sizes: Replayed) -> Layout:
        return self._lay_out(sizes.of_each(self._varying))

    def _lay_out(self, capacities: Sequence[int]) -> Layout:
        return lay_out(
            [
                one._replace(nbytes=capacities[self._which[id(one.nbytes)]])
                if is_recorded(one.nbytes)
                else one
                for one in self.lifetimes
            ]
        )


def _grown(needed: int, capacity: int) -> int:
    """Every buffer that is nearly full grows, or each would soon ask for a layout of its own."""
    wanted = 2 * needed if needed < _LARGE else needed + max(needed // 4, _LARGE)
    return max(capacity, wanted)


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
        if operation.node.overwritable:
            _write_in_place(operation, position, uses)
    roots = [buffer for buffer in uses.first if buffer.overwrites is None]
    for index, buffer in enumerate(roots):
        buffer.index = index
    for buffer in uses.first:
        if buffer.overwrites is not None:
            buffer.index = buffer.overwrites.index
    return ArenaPlan([Lifetime(one.nbytes, uses.first[one], uses.last[one]) for one in roots])


class _Uses:
    """The first and last position at which each buffer of the arena is used."""

    def __init__(self) -> None:
        self.position = 0
        self.first: dict[Buffer, int] = {}
        self.last: dict[Buffer, int] = {}
        self.operations: list[tuple[int, Operation]] = []
        self._touched: list[Buffer] = []

    def touch(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            buffer = entry.buffer
            if buffer is not None and buffer.home is Home.ARENA:
                self.first.setdefault(buffer, self.position)
                self.last[buffer] = self.position
                self._touched.append(buffer)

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
    out, allowed = operation.outputs[0], operation.node.overwritable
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
