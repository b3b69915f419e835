"""Times each step of a plan by putting readings of the clock into the plan itself.

Around a native step they are kernel calls in the same table, so the walk never leaves native
code for them, and a plan that is not timed pays nothing.
"""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dataflow.debug.watching import Watcher
from dataflow.planning.planner import Planner
from dataflow.planning.stage import Action, Branch, Operation, Stage, flatten
from nodes.node import Node, Step
from tensor_map.dtypes import INT64, Array

_NANOSECONDS = 1e9


class Timing(NamedTuple):
    """`operation` is None for a node that ends a stage. `position` is in the outermost chain."""

    position: int | None
    node: Node
    operation: Operation | None
    seconds: float


class _Reading(Node):
    def __init__(self, slot: Array) -> None:
        super().__init__("Reading", (), ())
        self.slot = slot

    def bind(self) -> Step:
        slot, now = self.slot.data, time.perf_counter_ns

        def step() -> None:
            slot[0] = now()

        return step


class Stopwatch(Watcher):
    """A step has three readings: two before it, whose gap is what a reading costs, and one after.

    The last row of a stage's readings holds when it was entered and left.
    """

    def __init__(self, planner: Planner) -> None:
        super().__init__(planner)
        self._operations: dict[Stage, list[Operation]] = {}
        self._readings: dict[Stage, Array] = {}
        self._laps: dict[Stage, list[Array]] = defaultdict(list)
        self._barriers: dict[Node, list[int]] = defaultdict(list)
        self._last_lap: list[Stage] = []

    def adapt(self, stage: Stage) -> None:
        operations = [one for one in flatten(stage.actions) if isinstance(one, Operation)]
        readings = np.zeros((len(operations) + 1, 3, 1), INT64)
        self._operations[stage], self._readings[stage] = operations, readings
        timed = list(_timed(stage.actions, dict(zip(operations, readings, strict=False))))
        entered = [_reading(readings[-1, 0], native=False)] if stage.depth else []
        left = [_reading(readings[-1, 1], native=False)] if stage.barrier else []
        stage.actions = [*entered, *timed, *left]
        if self.settings.engine == "native":
            from dataflow.native.runtime.tables import tables_for

            stage.tables = tables_for(stage.actions)

    def lap(self, values: Sequence[Any]) -> None:
        self._last_lap = self.run(values)[0]
        for stage, following in itertools.pairwise(self._last_lap):
            assert stage.barrier is not None
            gap = self._readings[following][-1, 0] - self._readings[stage][-1, 1]
            self._barriers[stage.barrier].append(gap.item())
        for stage in self._last_lap:
            self._laps[stage].append(self._readings[stage][:-1, :, 0].copy())
            self._readings[stage].fill(0)

    def timings(self) -> Iterator[Timing]:
        """The median over the laps, for each step that the last lap took."""
        for stage in self._last_lap:
            positions, laps = stage.graph.positions, np.array(self._laps[stage])
            owners = {one: action.node for action in stage.actions for one in flatten([action])}
            for index, operation in enumerate(self._operations[stage]):
                readings = laps[laps[:, index, 2] > 0, index]
                if len(readings):
                    cost, gross = np.median(np.diff(readings), axis=0)
                    seconds = max(float(gross - cost), 0.0) / _ticks_per_second(operation)
                    yield Timing(
                        positions.get(owners[operation]), operation.node, operation, seconds
                    )
            if stage.barrier is not None:
                seconds = float(np.median(self._barriers[stage.barrier])) / _NANOSECONDS
                yield Timing(positions[stage.barrier], stage.barrier, None, seconds)


def _timed(actions: Sequence[Action], rows: dict[Operation, Array]) -> Iterator[Action]:
    for action in actions:
        if isinstance(action, Branch):
            first, second = (list(_timed(arm, rows)) for arm in action.arms)
            yield replace(action, arms=(first, second))
        else:
            blank, start, end = (_reading(slot, action.is_native) for slot in rows[action])
            yield from (blank, start, action, end)


def _reading(slot: Array, native: bool) -> Operation:
    operation = Operation(_Reading(slot), (), (None,))
    if native:
        from dataflow.native.runtime.clock import read_clock

        operation.calls = [read_clock()(slot)]
    return operation


def _ticks_per_second(operation: Operation) -> float:
    if not operation.is_native:
        return _NANOSECONDS
    from dataflow.native.runtime.clock import ticks_per_second

    return ticks_per_second()
