"""A workspace that native code walks. Python only answers its requests."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from dataflow.execution.binder import Binder, Binders, MakeRunner
from dataflow.execution.workspace import (
    RECENT_SIZES,
    Workspace,
    blaming,
    refuse_arguments,
    refuse_overlap,
)
from dataflow.machine import c_interface
from dataflow.machine.feed_table import FeedTable
from dataflow.machine.frame import NativeFrame
from dataflow.machine.table import LinkedTable, Table
from dataflow.machine.words import Header, Request, State
from dataflow.planning.planner import Planner
from dataflow.planning.stage import Stage
from nodes.node import Step
from tensor_map import stopping
from tensor_map.caching import BoundedCache
from tensor_map.dtypes import INT64
from tensor_map.errors import ExecutionError, MemoryLimitError
from tensor_map.mapping import TensorMap
from tensor_map.memory import address_of, check_memory, format_bytes
from tensor_map.recording import Replayed
from tensor_map.working_memory import WorkingMemory

_REQUESTS = tuple(sys.intern(request.name.lower()) for request in Request)
_MOST_MISSES = 8  # in a row; other threads may push a new stage out before it is tried


class NativeWorkspace(Workspace):
    """A request may be cut short by an exception anywhere, which ends the run.

    So each first takes from native code what it is about to change, and gives it back last.
    """

    def __init__(self, planner: Planner, make_runner: MakeRunner, feeds: FeedTable) -> None:
        self.planner = planner
        settings = planner.engine.settings
        self.memory = WorkingMemory(settings.memory_limit, planner.engine.weights)
        self.state = state = np.zeros(len(State), INT64)
        self._feeds = feeds
        self._frame = NativeFrame(state, len(feeds.inputs) + 1)
        self._binders = Binders(self.memory, self._frame, make_runner, settings.threads)
        self._places = np.zeros(1, INT64)
        self._tables: dict[int, list[LinkedTable]] = {}  # by place
        self._by_address: dict[int, LinkedTable] = {}
        self._recent_steps: dict[LinkedTable, BoundedCache[tuple[int, ...], list[Step]]] = {}
        self._misses = 0
        state[State.WORKSPACE], state[State.REQUESTS] = id(self), id(_REQUESTS)
        state[State.ALERTS], state[State.LAST_ALERT] = address_of(stopping.alerts), -1
        state[State.PLACES], state[State.KEEPS_MEMORY] = (
            address_of(self._places),
            settings.keeps_memory,
        )
        state[State.FEEDS], state[State.FEED_COUNT] = address_of(feeds.words), len(feeds.inputs)
        state[State.ALLOCATE], state[State.FREE] = c_interface.allocator()
        state[State.ARRAY_TYPE] = id(np.ndarray)
        state[State.NEW_ARRAY] = c_interface.new_array_function()
        self._withdraw_memory()
        self._offer_memory()
        self._run = c_interface.make_builtin(planner.engine.entry_point("run"), (state,))

    def run(self, values: Sequence[Any]) -> list[Any]:
        outputs: list[Any] = self._run(values)
        return outputs

    def dedicate(self, stage: Stage) -> tuple[Step, TensorMap]:
        linked = LinkedTable(stage.encoding)
        self._by_address[linked.address], self.state[State.TABLE] = linked, linked.address
        self.make_room()
        linked.patch(*self.state[[State.ARENA, State.OBJECTS]].tolist())
        self.bind_steps()
        symbol = self.planner.engine.entry_point("walk")
        walk = c_interface.make_builtin(symbol, (self.state, self), takes_one=False)
        return walk, self._binder(linked).tensors

    def find_stage(self) -> None:
        """Links the stages that other workspaces have had planned, or else a new one."""
        place = self._subject
        self._misses = self._misses + 1 if self.state[State.TABLE] == -1 else 0
        self.state[State.TABLE] = -1  # until native code finds one
        if self._misses > _MOST_MISSES:
            raise ExecutionError("an input changed while the model was being run")
        linked = {one.table: one for one in self._tables.get(place, ())}
        if linked.keys() >= set(self._planned_at(place)):
            self.planner.plan(place, self._frame)
        self._offer_tables(
            place, [linked.get(one) or self._link(one) for one in self._planned_at(place)]
        )

    def make_room(self) -> None:
        linked = self._running
        steps = linked.table.steps
        beside = linked.need(Header.EXTERNAL_BYTES) + int(self.state[State.HELD])
        self._withdraw_memory()
        try:
            with blaming(steps.loop):
                self.memory.reserve(steps.arena, Replayed(steps.token, linked.sizes), beside)
        finally:
            self._offer_memory()

    def bind_steps(self) -> None:
        linked = self._running
        recent = self._recent_steps.setdefault(linked, BoundedCache(RECENT_SIZES))
        sizes = tuple(linked.sizes)
        steps = recent.get(sizes)
        if steps is None:
            steps = list(map(self._binder(linked).steps, linked.table.steps.python_steps))
            recent.put(sizes, steps)
        linked.python_steps[:] = steps

    def describe_slot(self) -> None:
        self._frame[self._subject] = self._frame[self._subject]

    def check_for_stop(self) -> None:
        """To get here was enough to run any signal's handler."""
        stopping.check_not_stopped()
        if not stopping.can_be_stopped():
            self.state[State.DEADLINE] = sys.maxsize

    def give_memory_back(self) -> None:
        self._withdraw_memory()
        self.memory.give_back()
        self.state[State.HIGHEST_DEMAND] = self.state[State.SMALL_RUNS] = 0
        self._offer_memory()

    def explain_failure(self) -> NoReturn:
        linked = self._running
        self._binder(linked).explain(linked.table.steps.operations[self._subject])

    def refuse_memory(self) -> NoReturn:
        used = self.memory.weights.nbytes + len(self.memory.arena.block) + self.state[State.HELD]
        with blaming(self._running.table.steps.loop):
            check_memory(int(used) + self._subject, self.memory.limit, "holding a scan output")
        needed = format_bytes(self._subject)
        raise MemoryLimitError(f"a result needs {needed}: the system has no such memory")

    def refuse_overlap(self) -> NoReturn:
        refuse_overlap()

    def refuse_arguments(self) -> NoReturn:
        refuse_arguments()

    @property
    def _subject(self) -> int:
        return int(self.state[State.SUBJECT])

    @property
    def _running(self) -> LinkedTable:
        return self._by_address[int(self.state[State.TABLE])]

    def _planned_at(self, place: int) -> list[Table]:
        return [stage.encoding for stage in self.planner.stages_at(place)]

    def _link(self, table: Table) -> LinkedTable:
        self._frame.reserve(table.slot_count)
        following = int(table.words[Header.FOLLOWING])
        if following >= len(self._places):
            places = np.zeros(2 * following, INT64)
            places[: len(self._places)] = self._places
            address = address_of(places)
            self._places, self.state[State.PLACES] = places, address
        return LinkedTable(table)

    def _offer_tables(self, place: int, tables: list[LinkedTable]) -> None:
        self._places[place] = following = 0
        for dropped in set(self._tables.get(place, ())).difference(tables):
            self._by_address.pop(dropped.address, None)
            self._recent_steps.pop(dropped, None)
        self._tables[place] = tables
        for linked in reversed(tables):
            self._by_address[linked.address] = linked
            linked.words[Header.NEXT], following = following, linked.address
        self._places[place] = following
        self.state[State.ROOM] = self.memory.room  # planning may have packed weights

    def _binder(self, linked: LinkedTable) -> Binder:
        steps = linked.table.steps
        return self._binders.make(steps.entries, steps.arena, Replayed(steps.token, linked.sizes))

    def _withdraw_memory(self) -> None:
        """Every table is patched again before it next runs, and its NumPy steps are bound again."""
        self.state[State.ARENA_BYTES] = -1
        self.state[State.GENERATION] += 1
        for linked in self._recent_steps:
            linked.python_steps.clear()
        self._recent_steps.clear()
        self._binders.forget()

    def _offer_memory(self) -> None:
        state, block, objects = self.state, self.memory.arena.block, self.memory.objects
        state[State.ARENA], state[State.OBJECTS] = address_of(block), address_of(objects)
        state[State.OBJECT_COUNT], state[State.ROOM] = len(objects), self.memory.room
        state[State.ARENA_BYTES] = len(block)
