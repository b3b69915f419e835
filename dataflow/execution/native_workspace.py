"""A workspace that native code walks. Python only answers its requests."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from dataflow.execution.plans import Plans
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
from dataflow.machine.table import LinkedTable, Steps, Table
from dataflow.machine.words import Header, State, WorkspaceRequest
from tensor_map.dtypes import INT64
from tensor_map.errors import ExecutionError, MemoryLimitError
from tensor_map.memory.allocation import address_of, check_memory, format_bytes
from tensor_map.memory.working_memory import WorkingMemory
from tensor_map.process import stopping
from tensor_map.process.caching import BoundedCache
from tensor_map.process.uninterrupted import LazyModule

if TYPE_CHECKING:
    from dataflow.execution import binder
    from dataflow.execution.binder import Binder, Binders, MakeRunner
    from dataflow.planning.stage import Stage
    from nodes.node import Step
    from tensor_map.memory.mapping import TensorMap
else:
    binder = LazyModule("dataflow.execution.binder")  # which a model without NumPy steps is spared

_REQUESTS = tuple(sys.intern(request.name.lower()) for request in WorkspaceRequest)
_MOST_MISSES = 8  # in a row; other threads may push a new stage out before it is tried


class NativeWorkspace(Workspace):
    """A request may be cut short by an exception anywhere, which ends the run.

    So each first takes from native code what it is about to change, and gives it back last.
    """

    __slots__ = ("state",)  # which native code looks up on every call

    def __init__(self, plans: Plans, make_runner: MakeRunner, feeds: FeedTable) -> None:
        self.plans, settings = plans, plans.settings
        self.memory = WorkingMemory(settings.memory_limit, plans.weights)
        self.state = state = np.zeros(State.LENGTH, INT64)
        self._feeds = feeds
        self._frame = NativeFrame(state, len(feeds.inputs) + 1)
        self._make_runner = make_runner
        self._binders: Binders | None = None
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
        self._run = c_interface.make_builtin(plans.entry_point("run"), (state,))

    def run(self, values: Sequence[Any]) -> list[Any]:
        outputs: list[Any] = self._run(values)
        return outputs

    def dedicate(self, stage: Stage) -> tuple[Step, TensorMap]:
        linked = LinkedTable(stage.encoding)
        self._by_address[linked.address], self.state[State.TABLE] = linked, linked.address
        self.make_room()
        linked.patch(*self.state[[State.ARENA, State.OBJECTS]].tolist())
        self.bind_steps()
        symbol = self.plans.entry_point("walk")
        walk = c_interface.make_builtin(symbol, (self.state, self), takes_one=False)
        return walk, self._binder(linked.table.python_steps()).tensors.named(stage.entries)

    def find_stage(self) -> None:
        """Links the stages that have been planned since it last asked, or else a new one."""
        place = self._subject
        self._misses = self._misses + 1 if self.state[State.TABLE] == -1 else 0
        self.state[State.TABLE] = -1  # until native code finds one
        if self._misses > _MOST_MISSES:
            raise ExecutionError("an input changed while the model was being run")
        linked = {one.table: one for one in self._tables.get(place, ())}
        if linked.keys() >= set(self.plans.tables_at(place)):
            self.plans.planner().plan(place, self._frame)
        self._offer_tables(
            place, [linked.get(one) or self._link(one) for one in self.plans.tables_at(place)]
        )

    def make_room(self) -> None:
        linked = self._running
        needs = (Header.ARENA_BYTES, Header.OBJECT_COUNT, Header.EXTERNAL_BYTES)
        nbytes, object_count, external = map(linked.need, needs)
        self._withdraw_memory()
        try:
            with blaming(linked.table.loop):
                self.memory.reserve(nbytes, object_count, external + int(self.state[State.HELD]))
        finally:
            self._offer_memory()

    def make_large_result(self) -> None:
        shape, dtype = self._frame.description(self._subject)
        try:
            result = self.memory.large_results.make(shape, dtype)
        except MemoryError:
            self.state[State.SUBJECT] = math.prod(shape) * dtype.itemsize
            self.refuse_memory()
        self._frame[self._subject] = result

    def bind_steps(self) -> None:
        linked = self._running
        recent = self._recent_steps.setdefault(linked, BoundedCache(RECENT_SIZES))
        sizes = tuple(linked.sizes)
        steps = recent.get(sizes)
        if steps is None:
            unbound = linked.table.python_steps()
            steps = list(map(self._binder(unbound).steps, unbound.operations.values()))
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
        steps = self._running.table.kernel_steps()
        self._binder(steps).explain(*steps.operations[self._subject])

    def refuse_memory(self) -> NoReturn:
        used = self.memory.weights.nbytes + len(self.memory.arena.block) + self.state[State.HELD]
        with blaming(self._running.table.loop):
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

    def _binder(self, steps: Steps) -> Binder:
        """For steps of the table that is running."""
        if self._binders is None:
            threads = self.plans.settings.threads
            self._binders = binder.Binders(self.memory, self._frame, self._make_runner, threads)
        return self._binders.make(steps.arena, steps.token, self._running.sizes)

    def _withdraw_memory(self) -> None:
        """Every table is patched again before it next runs, and its NumPy steps are bound again."""
        self.state[State.ARENA_BYTES] = -1
        self.state[State.GENERATION] += 1
        for linked in self._recent_steps:
            linked.python_steps.clear()
        self._recent_steps.clear()
        self._binders = None

    def _offer_memory(self) -> None:
        state, block, objects = self.state, self.memory.arena.block, self.memory.objects
        state[State.ARENA], state[State.OBJECTS] = address_of(block), address_of(objects)
        state[State.OBJECT_COUNT], state[State.ROOM] = len(objects), self.memory.room
        state[State.ARENA_BYTES] = len(block)
