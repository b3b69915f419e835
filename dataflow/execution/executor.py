"""Runs one graph for any number of callers at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dataflow.execution.workspace import BoundStage, Workspace
from dataflow.graph.graph import Graph
from dataflow.planning.drafting import Purpose, Request
from dataflow.planning.engine import Engine
from dataflow.planning.planner import Planner
from nodes.support.evaluation import evaluate
from nodes.support.subgraphs import Runner, Subgraph


class SubgraphExecutors:
    """An executor for each subgraph that is run by its node."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._runners: dict[Subgraph, Runner] = {}

    def __call__(self, graph: Subgraph) -> Runner:
        if graph not in self._runners:
            assert isinstance(graph, Graph)
            request = Request(graph, self.engine, purpose=Purpose.SUBGRAPH)
            self._runners[graph] = Executor(request).run
        return self._runners[graph]


class Executor:
    """Each caller takes a workspace from those that are idle, or makes one."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.planner = Planner(request)
        self.subgraphs = SubgraphExecutors(request.engine)
        self._idle: list[Workspace] = []
        #: `run` for a dict of arrays shaped like recent ones, in one native call; else None.
        self.repeat = request.engine.shortcut(self._idle)

    def run(self, values: Sequence[Any]) -> list[Any]:
        """The outputs, in new memory, for values that fit the graph's inputs."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self.planner, self.subgraphs)
        try:
            return self._run_stages(workspace, values)
        finally:
            self._idle.append(workspace)

    def give_memory_back(self) -> None:
        """Drops the workspaces that no caller is using."""
        self._idle.clear()

    def run_stage(self, bound: BoundStage, values: Sequence[Any]) -> list[Any]:
        results: list[Any] = bound.run(values)
        return results

    def run_barrier(self, bound: BoundStage, inputs: Sequence[Any]) -> list[Any]:
        assert bound.barrier is not None
        return evaluate(bound.barrier, inputs, self.request.engine.settings.memory_limit)

    def _run_stages(self, workspace: Workspace, values: Sequence[Any]) -> list[Any]:
        start = self.planner.start
        while True:
            bound = workspace.bound_for(start, values)
            results, stage = self.run_stage(bound, values), bound.stage
            if bound.gives_outputs:
                return results
            held = [*values, *results]
            if bound.barrier is not None:
                inputs = [held[one] if type(one) is int else one for one in stage.barrier_inputs]
                held += self.run_barrier(bound, inputs)
            outputs = [held[slot] for slot in stage.handed_on]
            if stage.following is None:
                return outputs
            start, values = stage.following, outputs
