"""Times each step of a plan by putting readings of the clock into the plan itself.

Around a native step they are kernel calls in the same table, so the walk never leaves native
code for them, and a plan that is not timed pays nothing.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dataflow.debug.profile.flops import count_flops
from dataflow.debug.watching import Watcher
from dataflow.planning.actions import Action, Branch, Operation, Repeat, flatten, operations_in
from dataflow.planning.own_nodes import Barrier, Transfer
from dataflow.planning.request import Request
from dataflow.planning.stage import Stage
from nodes.node import Node, Step
from nodes.support.subgraphs import SubgraphNode
from tensor_map.dtypes import INT64, Array

_NANOSECONDS = 1e9
_ORIGIN = time.perf_counter_ns()  # so that a long loop's readings do not overflow


class Timing(NamedTuple):
    """`operation` is None for a node that ends a stage. `position` is in the outermost chain.

    `seconds` and `flops` are for all the times that a run takes the step.
    """

    position: int
    node: Node
    operation: Operation | None
    seconds: float
    flops: int


class _Reading(Node):
    """Adds the time to `total[0]`, so that a loop's readings add up. `total[1]` counts them."""

    def __init__(self, total: Array) -> None:
        super().__init__("Reading", (), ())
        self.total = total

    def bind(self) -> Step:
        total, now = self.total.data, time.perf_counter_ns

        def step() -> None:
            total[0] += now() - _ORIGIN
            total[1] += 1

        return step


class Stopwatch(Watcher):
    """A step has three readings: two before it, whose gap is a reading's cost, and one after."""

    def __init__(self, request: Request) -> None:
        super().__init__(request, templates=True)
        self._operations: dict[Stage, list[Operation]] = {}
        self._readings: dict[Stage, Array] = {}
        self._ticks: dict[Operation, float] = {}  # in a second
        self._laps: dict[Stage, list[Array]] = defaultdict(list)

    def run(self, values: Sequence[Any]) -> list[Any]:
        for readings in self._readings.values():
            readings.fill(0)
        results = super().run(values)
        for stage in self.stages:
            self._laps[stage].append(self._readings[stage].copy())
        return results

    def forget_laps(self) -> None:
        self._laps.clear()

    def timings(self) -> Iterator[Timing]:
        """The median over the laps, for each step that the last lap took inside the model.

        A node in a loop may be in several stages. It comes once, with the time of them all.
        """
        found: dict[Node, Timing] = {}
        position = 0
        for stage in self.stages:
            positions = _positions(stage)
            for operation, seconds, count in self._steps_of(stage):
                # A step that planning has added stands for the node that it follows.
                position = positions.get(operation, position)
                node = operation.node
                if isinstance(node, Barrier):
                    timing = Timing(position, node.node, None, seconds, 0)
                else:
                    timing = Timing(position, node, operation, seconds, count * _flops(operation))
                earlier = found.setdefault(timing.node, timing)
                if earlier is not timing:
                    found[timing.node] = earlier._replace(
                        seconds=earlier.seconds + seconds, flops=earlier.flops + timing.flops
                    )
        return iter(found.values())

    def _steps_of(self, stage: Stage) -> Iterator[tuple[Operation, float, int]]:
        """Each with its seconds in a run, and how often the run takes it."""
        laps = np.array(self._laps[stage])
        for index, operation in enumerate(self._operations[stage]):
            readings = laps[laps[:, index, 0, 1] != 0, index]
            if len(readings) and not isinstance(operation.node, Transfer):
                cost, gross = np.median(np.diff(readings[:, :, 0]), axis=0)
                seconds = max(float(gross - cost), 0.0) / self._ticks[operation]
                yield operation, seconds, int(np.median(readings[:, 0, 1]))

    def adapt(self, stage: Stage) -> None:
        operations = self._operations[stage] = operations_in(stage.actions)
        readings = self._readings[stage] = np.zeros((len(operations), 3, 2), INT64)
        stage.actions = self._timed(stage.actions, dict(zip(operations, readings, strict=True)))
        super().adapt(stage)

    def _timed(self, actions: Sequence[Action], rows: dict[Operation, Array]) -> list[Action]:
        timed: list[Action] = []
        for action in actions:
            if isinstance(action, Branch):
                first, second = (self._timed(arm, rows) for arm in action.arms)
                timed.append(replace(action, arms=(first, second)))
            elif isinstance(action, Repeat):
                timed.append(replace(action, body=self._timed(action.body, rows)))
            else:
                blank, start, end = (self._reading(action, total) for total in rows[action])
                timed += (blank, start, action, end)
        return timed

    def _reading(self, timed: Operation, total: Array) -> Operation:
        reading, ticks = Operation(_Reading(total), (), (None,)), _NANOSECONDS
        if timed.is_native:
            ticks = self.request.engine.lower_reading(reading, total)
        self._ticks[timed] = ticks
        return reading


def _flops(operation: Operation) -> int:
    inputs = [entry.spec if entry else None for entry in operation.inputs]
    outputs = [entry.spec if entry else None for entry in operation.outputs]
    return int(count_flops(operation.node, inputs, outputs))


def _positions(stage: Stage) -> dict[Action, int]:
    """A step inside a subgraph has the position of the outermost node around it."""
    positions = dict(stage.graph.positions)
    for node, position in stage.graph.positions.items():
        positions |= dict.fromkeys(_nodes_inside(node), position)
    found: dict[Action, int] = {}
    for action in stage.actions:
        node = action.node.node if isinstance(action.node, Barrier) else action.node
        if node in positions:
            found |= dict.fromkeys(flatten([action]), positions[node])
    return found


def _nodes_inside(node: Node) -> Iterator[Node]:
    subgraphs: Any = node.subgraphs.values() if isinstance(node, SubgraphNode) else ()
    for graph in subgraphs:
        for inner in graph:
            yield inner
            yield from _nodes_inside(inner)
