"""A workspace that Python walks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dataflow.execution.binder import Binder, Binders, MakeRunner
from dataflow.execution.workspace import RECENT_SIZES, Workspace, as_bound_step, blaming
from dataflow.planning.actions import Action, Branch, Operation, Repeat
from dataflow.planning.matching import given_sizes
from dataflow.planning.planner import Planner
from dataflow.planning.stage import Result, Stage, Storage
from nodes.node import Node, Step
from nodes.support.steps import in_order
from tensor_map.dtypes import Array, DType
from tensor_map.errors import ExecutionError, MemoryLimitError
from tensor_map.memory.allocation import check_memory, format_bytes
from tensor_map.memory.mapping import TensorMap
from tensor_map.memory.working_memory import PATIENCE, SHARE, WORTH_GIVING_BACK, WorkingMemory
from tensor_map.process.caching import BoundedCache
from tensor_map.sizes.recording import Guard, Replayed


class _Needs(NamedTuple):
    arena_bytes: int
    object_count: int
    external_bytes: int


class _Sized:
    """A stage at one set of sizes. It has a `walk` while it is bound to the memory."""

    def __init__(self, stage: Stage, sizes: Replayed) -> None:
        self.stage, self.sizes = stage, sizes
        needs = (stage.arena.layout.nbytes, stage.arena.object_count, stage.external_bytes)
        self.needs = _Needs(*sizes.of_each(needs))
        self.shapes = [sizes.of_each(result.entry.shape) for result in stage.results]
        self.walk: Step | None = None


class NumpyWorkspace(Workspace):
    def __init__(self, planner: Planner, make_runner: MakeRunner) -> None:
        self.planner = planner
        self.settings = planner.engine.settings
        self.memory = WorkingMemory(self.settings.memory_limit, planner.engine.weights)
        self._frame: dict[int, Any] = {}
        self._capacities: dict[int, Array] = {}  # the blocks that growing results lie in
        self._binders = Binders(self.memory, self._frame, make_runner, self.settings.threads)
        #: For each place, by a stage and what its inputs give it.
        self._recent: dict[int, BoundedCache[tuple[Stage, tuple[int, ...]], _Sized]] = {}
        self._highest_demand = self._small_runs = 0

    def run(self, values: Sequence[Any]) -> list[Any]:
        frame, demand = self._frame, 0
        place: int | None = 0
        try:
            frame.update(enumerate(values))
            while place is not None:
                sized = self._sized_at(place)
                self._run_stage(sized, len(values))
                demand = max(demand, sized.needs.arena_bytes + sized.needs.external_bytes)
                place = sized.stage.following
            return [frame[slot] for slot in sized.stage.outputs]
        finally:
            frame.clear()
            self._capacities.clear()
            self._note_demand(demand)

    def dedicate(self, stage: Stage) -> tuple[Step, TensorMap]:
        sized = _Sized(stage, stage.recording.as_recorded())
        self._reserve(sized, 0)
        binder = self._binders.make(stage.arena, *sized.sizes)
        return as_bound_step(_chain(stage.actions, binder)), binder.tensors.named(stage.entries)

    def _sized_at(self, place: int) -> _Sized:
        recent = self._recent.setdefault(place, BoundedCache(RECENT_SIZES))
        stages = self.planner.stages_at(place)
        candidates = [(stage, given_sizes(stage, self._frame)) for stage in stages]
        for stage, given in candidates:
            if given is not None and (sized := recent.get((stage, tuple(given.values())))):
                return sized
        for stage, given in itertools.chain(candidates, self._planned(place)):
            if given is not None and not isinstance(sizes := stage.recording.replay(given), Guard):
                recent.put((stage, tuple(given.values())), sized := _Sized(stage, sizes))
                return sized
        raise ExecutionError("an input changed while the model was being run")

    def _planned(self, place: int) -> Iterator[tuple[Stage, dict[int, int] | None]]:
        """A new stage, made only if the loop over it gets that far."""
        stage = self.planner.plan(place, self._frame)
        yield stage, given_sizes(stage, self._frame)

    def _run_stage(self, sized: _Sized, feed_count: int) -> None:
        stage, frame, (arena_bytes, object_count, beside) = sized.stage, self._frame, sized.needs
        if len(frame) > feed_count:
            beside += sum(getattr(frame[slot], "nbytes", 0) for slot in frame if slot >= feed_count)
        if not self.memory.holds(arena_bytes, object_count, beside):
            self._reserve(sized, beside)
        if sized.walk is None:
            binder = self._binders.make(stage.arena, *sized.sizes)
            sized.walk = _chain(stage.actions, binder)
        for result, shape in zip(stage.results, sized.shapes, strict=True):
            frame[result.slot] = self._make(result, shape, beside, stage.loop)
        try:
            sized.walk()
        finally:
            self.memory.objects[:object_count] = None
        for source, target in stage.moves:
            frame[target] = frame.pop(source)
        for slot in stage.releases:
            del frame[slot]

    def _make(
        self, result: Result, shape: tuple[int, ...], beside: int, loop: Node | None
    ) -> Array | None:
        if not result.entry.is_tensor:
            return None
        if result.storage is not Storage.GROWING:
            return _allocate(shape, result.entry.dtype)
        before, count = self._frame[result.slot], math.prod(shape)
        block = self._capacities.get(result.slot)
        if block is None or before.base is not block or len(block) < count:
            with blaming(loop):
                block = self._capacities[result.slot] = self._doubled(
                    count, result.entry.dtype, beside
                )
            if before.ndim:
                block[: before.size] = before.reshape(-1)
        return block[:count].reshape(shape)

    def _doubled(self, count: int, dtype: DType, beside: int) -> Array:
        """Room for twice `count` elements, if that takes at most half of what the limit leaves."""
        used = beside + self.memory.weights.nbytes + len(self.memory.arena.block)
        check_memory(used + count * dtype.itemsize, self.memory.limit, "holding a scan output")
        spare = (self.memory.limit - used) // dtype.itemsize - count
        return _allocate((count + min(count, spare // 2),), dtype)

    def _reserve(self, sized: _Sized, beside: int) -> None:
        self._unbind()
        with blaming(sized.stage.loop):
            self.memory.reserve(sized.needs.arena_bytes, sized.needs.object_count, beside)

    def _unbind(self) -> None:
        self._binders.forget()
        for recent in self._recent.values():
            for sized in recent.values():
                sized.walk = None

    def _note_demand(self, demand: int) -> None:
        highest = self._highest_demand = max(self._highest_demand, demand)
        if highest > WORTH_GIVING_BACK:
            self._small_runs = self._small_runs + 1 if demand <= highest // SHARE else 0
            if self._small_runs >= PATIENCE or not self.settings.keeps_memory:
                self._unbind()
                self.memory.give_back()
                self._highest_demand = self._small_runs = 0


def _allocate(shape: tuple[int, ...], dtype: DType) -> Array:
    try:
        return np.empty(shape, dtype)
    except MemoryError as error:
        needed = format_bytes(math.prod(shape) * dtype.itemsize)
        raise MemoryLimitError(f"a result needs {needed}: the system has no such memory") from error


def _chain(actions: Sequence[Action], binder: Binder) -> Step:
    steps = []
    for _, group in itertools.groupby(actions, type):
        run = list(group)
        if operations := [action for action in run if isinstance(action, Operation)]:
            steps.append(binder.steps(operations))
        steps += [_branch(action, binder) for action in run if isinstance(action, Branch)]
        steps += [_loop(action, binder) for action in run if isinstance(action, Repeat)]
    return in_order(*steps)


def _branch(branch: Branch, binder: Binder) -> Step:
    condition = binder.tensors.place(branch.condition)
    if_true, if_false = (_chain(arm, binder) for arm in branch.arms)
    return lambda: if_true() if condition else if_false()


def _loop(loop: Repeat, binder: Binder) -> Step:
    condition, body = binder.tensors.place(loop.condition), _chain(loop.body, binder)

    def step() -> None:
        while condition:
            body()

    return step
