"""Plans a graph's stages as runs come to need them, and keeps them by where they begin."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dataflow.failures import reported_as
from dataflow.graph.graph import Graph
from dataflow.planning.actions import flatten
from dataflow.planning.bound_stage import BoundStage, finish_bound
from dataflow.planning.drafting import Draft
from dataflow.planning.inputs import Inputs
from dataflow.planning.matching import replay
from dataflow.planning.origins import origins_in
from dataflow.planning.places import Numbering
from dataflow.planning.request import Purpose, Request
from dataflow.planning.stage import Frame, Stage
from dataflow.planning.stage_builder import StageBuilder
from dataflow.steady_state import NotSteadyError, announce, is_forbidden
from nodes.node import Node
from tensor_map.errors import ExecutionError
from tensor_map.process.collection import collector_paused
from tensor_map.process.interruptions import reraise_interruption
from tensor_map.process.uninterrupted import import_numpys_lazy_parts
from tensor_map.sizes.recording import Guard, Recording

PLAN_BUDGET = 32 << 20  # bytes of plans kept for each graph
_MOST_AT_A_PLACE = 128  # each is tried in turn
_LEAST_AT_A_PLACE = 4  # that stay, whatever they cost


class Planner:
    """Any number of threads may use it. At worst, two of them make the same plan."""

    def __init__(self, request: Request, numbering: Numbering | None = None) -> None:
        """`numbering` is that of the stages that an earlier process planned for this graph."""
        self.request = request
        self.engine = request.engine
        self.graph = request.graph
        self.seconds = 0.0  # that planning has taken
        self.numbering = numbering or Numbering(list(self.graph.inputs))
        #: By the number of their place, oldest first, each with about how many bytes it takes.
        self._kept: dict[int, dict[Stage, int]] = {}
        self._origins: dict[Graph, dict[str, Node]] = {}

    def stages_at(self, place: int) -> list[Stage]:
        """Any that take the same inputs give the same bits. An earlier one may have more views."""
        return list(self._kept.get(place, ()))

    def stages(self) -> dict[int, list[Stage]]:
        return {place: list(kept) for place, kept in self._kept.copy().items()}

    @reported_as(ExecutionError, "planning for these inputs")
    def plan(self, place: int, frame: Frame) -> Stage:
        """A new stage, for a frame that none of those at this place can take."""
        if is_forbidden("planning"):
            announce("planning", self._why_none_fits(place, frame))
        recording, began = Recording(), time.perf_counter()
        is_template = place in self._kept or not self.request.starts_exact
        try:
            with self.engine.overlapping():
                stage, cost = self._plan(place, frame, recording, is_template)
        except NotSteadyError:
            raise
        except Exception as error:  # if the inputs are at fault, the exact plan says why
            reraise_interruption(error)
            stage = None
        if stage is None:
            stage, cost = self._plan(place, frame, Recording(), is_template=False)
            stage.pinned_by = [recording.cause] if isinstance(recording.cause, Node) else []
        self._keep(place, stage, cost)
        self.seconds += time.perf_counter() - began
        return stage

    @reported_as(ExecutionError, "planning for these inputs")
    def plan_bound(self, values: Sequence[Any], carry: Mapping[str, str]) -> BoundStage:
        """For just these shapes. `carry` maps outputs to the inputs that they become."""
        announce("planning", "a step is being bound")
        with self._drafting(0, values, Recording(), is_template=False) as draft:
            bound = finish_bound(draft, carry)
            self.engine.encode(bound.stage)
        return bound

    def _plan(
        self, place: int, frame: Frame, recording: Recording, is_template: bool
    ) -> tuple[Stage, int]:
        with self._drafting(place, frame, recording, is_template) as draft:
            stage = draft.finish()
            causes = [guard.cause for guard in recording.guards.values() if guard.pins]
            stage.pinned_by = [cause for cause in dict.fromkeys(causes) if isinstance(cause, Node)]
            if self.request.adapt is not None:
                self.request.adapt(stage)
            table_bytes = min(self.engine.encode(stage), PLAN_BUDGET // 16)
        steps = sum(1 for _ in flatten(stage.actions))
        return stage, 2000 + 500 * len(stage.entries) + 1500 * steps + table_bytes

    @contextmanager
    def _drafting(
        self, place: int, frame: Frame, recording: Recording, is_template: bool
    ) -> Iterator[Draft]:
        import_numpys_lazy_parts()
        may_read = self.request.purpose in (Purpose.RUN, Purpose.SUBGRAPH)
        # Weights that are packed may hold anything, so NumPy is kept quiet.
        with recording.active(), np.errstate(all="ignore"), collector_paused():
            inputs = Inputs(frame, recording, is_template, may_read)
            compiles_ahead = is_template and place not in self._kept
            builder = StageBuilder(self.engine, inputs, recording, compiles_ahead)
            start = self.numbering.place(place)
            yield Draft(self.request, self.numbering, start, builder, self._origins_in)

    def _origins_in(self, graph: Graph) -> dict[str, Node]:
        if graph not in self._origins:
            self._origins[graph] = origins_in(graph)
        return self._origins[graph]

    def _keep(self, place: int, stage: Stage, cost: int) -> None:
        """Over the budget, the oldest go from wherever there are most. No dict here is changed."""
        kept = [*self._kept.get(place, {}).items(), (stage, cost)]
        self._kept[place] = dict(kept[-_MOST_AT_A_PLACE:])
        while len(kept) > _LEAST_AT_A_PLACE:
            places = self._kept.copy()
            fullest = max(places, key=lambda number: len(places[number]))
            kept = list(places[fullest].items())
            if sum(sum(costs.values()) for costs in places.values()) <= PLAN_BUDGET:
                return
            del kept[0]
            self._kept[fullest] = dict(kept)

    def _why_none_fits(self, place: int, frame: Frame) -> str:
        for stage in reversed(self.stages_at(place)):
            if isinstance(guard := replay(stage, frame), Guard):
                return f"a guard of {guard.cause or 'the inputs'} fails: {guard.condition}"
        return "these are the first such inputs"
