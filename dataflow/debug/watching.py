"""Runs a graph apart from its session, keeping hold of the stages that the run goes through."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dataflow.execution.bound_stage import Workspace
from dataflow.execution.executor import SubgraphExecutors
from dataflow.planning.planner import Planner, Signature
from dataflow.planning.stage import Stage
from dataflow.settings import Settings
from tensor_map.mapping import TensorMap


class Watcher(Planner):
    """Plans as `planner` does, but keeps plans of its own, which `adapt` may change."""

    def __init__(self, planner: Planner, settings: Settings | None = None) -> None:
        super().__init__(planner.graph, settings or planner.settings, planner.fallback_graph)
        self._previous: dict[Stage, Stage | None] = {}
        self._workspace = Workspace(self, SubgraphExecutors(self.settings))

    def adapt(self, stage: Stage) -> None:
        """Called once for each stage, before it is bound."""

    def stage(self, previous: Stage | None, signature: Signature) -> Stage:
        stage = super().stage(previous, signature)
        if stage not in self._previous:
            self._previous[stage] = previous
            self.adapt(stage)
        return stage

    def run(self, values: Sequence[Any]) -> tuple[list[Stage], TensorMap]:
        """The stages in order, and a map that places the entries of them all."""
        last = self._workspace.finish(self._workspace.enter(values))
        stages = [last.stage]
        while (previous := self._previous[stages[-1]]) is not None:
            stages.append(previous)
        return stages[::-1], last.tensors
