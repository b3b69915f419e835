"""Runs one graph for any number of callers at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numpy import ndarray

from dataflow.execution.bound_stage import Workspace
from dataflow.graph.graph import Graph
from dataflow.planning.planner import Planner
from dataflow.settings import Settings
from nodes.support.subgraphs import Runner, Subgraph
from tensor_map.mapping import detach, read


class SubgraphExecutors:
    """An executor for each subgraph that is run by its node."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._runners: dict[Subgraph, Runner] = {}

    def __call__(self, graph: Subgraph) -> Runner:
        if graph not in self._runners:
            assert isinstance(graph, Graph)
            self._runners[graph] = Executor(graph, self.settings, keeps_inputs=True).run_inside
        return self._runners[graph]


class Executor:
    def __init__(
        self,
        graph: Graph,
        settings: Settings,
        fallback_graph: Callable[[], Graph] | None = None,
        *,
        keeps_inputs: bool = False,
    ) -> None:
        self.planner = Planner(graph, settings, fallback_graph, {} if keeps_inputs else None)
        self._runners = SubgraphExecutors(settings)
        self._idle: list[Workspace] = []

    def run(self, values: Sequence[Any]) -> list[Any]:
        """The outputs, in new memory, for values that fit the graph's inputs."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self.planner, self._runners)
        try:
            first = workspace.last = workspace.enter(values)
            return [detach(read(place)) for place in workspace.finish(first).outputs]
        finally:
            self._idle.append(workspace)

    def run_inside(self, values: Sequence[Any], fixed: Sequence[Any] = ()) -> list[Any]:
        """`run` for a subgraph, whose node changes no list or dict, and may call again at once.

        `fixed` are the inputs after `values`. They are copied in only when it is another object.
        """
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self.planner, self._runners)
        try:
            program = workspace.last
            if program is None or workspace.fixed is not fixed or not program.take_arrays(values):
                workspace.fixed = None
                program = workspace.last = workspace.enter([*values, *fixed])
                workspace.fixed = fixed
            outputs = workspace.finish(program).outputs
            return [place.copy() if type(place) is ndarray else read(place) for place in outputs]
        finally:
            self._idle.append(workspace)

    def repeat(self, feeds: Any) -> list[Any] | None:
        """`run` for a dict of arrays just like the last ones, else None. Every line here counts."""
        idle = self._idle
        try:
            workspace = idle.pop()
        except IndexError:
            return None
        try:
            program = workspace.last
            if program is None or type(feeds) is not dict or len(feeds) != len(program.feeds):
                return None
            for name, place, dtype, shape in program.feeds:
                value = feeds.get(name)
                if type(value) is not ndarray or value.shape != shape:
                    return None
                if value.dtype is not dtype and value.dtype != dtype:  # unpickled ones are copies
                    return None
                place[...] = value
            for place in program.texts:
                for item in place.tolist():
                    if type(item) is not str:
                        return None
            results = []
            if program.gives_tensors:
                program.walk()
                for place in program.outputs:
                    results.append(place.copy())
            else:
                for place in workspace.finish(program).outputs:
                    results.append(place.copy() if type(place) is ndarray else detach(place.value))
            return results
        finally:
            idle.append(workspace)
