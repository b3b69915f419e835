"""One caller's memory, and the stages that are bound to it."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from dataflow.execution.binder import Binder, MakeRunner
from dataflow.failures import reported_as
from dataflow.planning.engine import Engine
from dataflow.planning.inputs import NeedsElements
from dataflow.planning.planner import Planner
from dataflow.planning.signature import Signature
from dataflow.planning.stage import Stage, Start
from tensor_map.caching import BoundedCache
from tensor_map.dtypes import INT64, Array
from tensor_map.errors import ExecutionError
from tensor_map.layout import Layout
from tensor_map.mapping import TensorMap
from tensor_map.memory import Arena, check_memory
from tensor_map.recording import Replayed
from tensor_map.scratch import Scratch

_RECENT_SHAPES = 8  # that stay bound; any other costs a replay of its template


class BoundStage:
    """A stage with its sizes filled in, bound to memory."""

    def __init__(self, stage: Stage, layout: Layout, binder: Binder, engine: Engine) -> None:
        self.stage = stage
        self.layout = layout
        self.tensors = binder.tensors
        self.walk, self.run, self.address = engine.bind(stage, binder)
        self.reusable_steps = binder.reusable
        self.barrier = stage.barrier and binder.runnable(stage.barrier)
        self.gives_outputs = stage.gives_outputs
        #: Whether the feeds' shapes alone choose it, and it is all that a call of `run` does.
        self.is_whole_call = False


class Workspace:
    """All of its stages share one arena: what one hands on to the next lies outside it."""

    def __init__(self, planner: Planner, make_runner: MakeRunner) -> None:
        self.planner = planner
        self.engine = planner.engine
        self.make_runner = make_runner
        self.limit = self.engine.settings.memory_limit
        self.arena = Arena(self.limit)
        self.scratch = Scratch(self.limit, weights=self.engine.weights)
        #: The addresses that the engine's shortcut tries, up to a zero. `_offered` holds them.
        self.recent = np.zeros(_RECENT_SHAPES + 1, INT64)
        self._offered: deque[BoundStage] = deque(maxlen=_RECENT_SHAPES)
        self._bound: BoundedCache[tuple[Start, Signature], BoundStage]
        self._bound = BoundedCache(_RECENT_SHAPES)
        self._latest: weakref.WeakValueDictionary[Stage, BoundStage] = weakref.WeakValueDictionary()

    def bound_for(self, start: Start, values: Sequence[Any]) -> BoundStage:
        signature = Signature.of(values, start.read)
        bound = self._bound.get((start, signature)) or self._bind_anew(start, values, signature)
        if bound.is_whole_call and bound not in self._offered:
            self._offer(bound)
        return bound

    @reported_as(ExecutionError, "planning for these inputs")
    def _bind_anew(self, start: Start, values: Sequence[Any], signature: Signature) -> BoundStage:
        while True:
            try:
                stage, sizes = self.planner.stage(start, signature)
                break
            except NeedsElements as needed:
                start.read = tuple(sorted({*start.read, needed.position}))
                signature = Signature.of(values, start.read)
        bound = self._bind(stage, sizes)
        self._bound.budget = max(self._bound.budget, _RECENT_SHAPES + 2 * start.depth)
        self._bound.put((start, signature), bound)
        takes_tensors = all(isinstance(one, tuple) for one in signature.types)
        if bound.gives_outputs and takes_tensors and not start.depth and not signature.elements:
            bound.is_whole_call = True
        return bound

    def _bind(self, stage: Stage, sizes: Replayed) -> BoundStage:
        others = sizes.of(stage.external_bytes) + self.engine.weights.nbytes
        layout = stage.arena.layout_for(sizes, self.limit - others)
        check_memory(layout.nbytes + others, self.limit, "the arena for these inputs")
        block = self.block_for(layout)
        tensors = TensorMap(stage.entries, block, offsets=layout.offsets, sizes=sizes)
        latest = self._latest.get(stage)
        reusable = None
        if latest is not None and latest.layout is layout and latest.tensors.block is block:
            reusable = latest.reusable_steps
        binder = Binder(
            tensors, self.scratch, self.make_runner, self.engine.settings.threads, reusable
        )
        bound = BoundStage(stage, layout, binder, self.engine)
        if bound.reusable_steps:
            self._latest[stage] = bound
        return bound

    def block_for(self, layout: Layout) -> Array:
        if self.arena.reserve(layout.nbytes):  # stages would keep the old block alive
            self.recent.fill(0)
            self._offered.clear()
            self._bound.clear()
        return self.arena.block

    def _offer(self, bound: BoundStage) -> None:
        """In an order that leaves no stale address, wherever an interrupt falls."""
        self.recent[0] = 0
        self._offered.appendleft(bound)
        self.recent[: len(self._offered)] = [one.address for one in self._offered]
