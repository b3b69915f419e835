"""Runs one graph for any number of callers at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dataflow.execution.native_workspace import NativeWorkspace
from dataflow.execution.numpy_workspace import NumpyWorkspace
from dataflow.execution.workspace import Workspace
from dataflow.graph.graph import Graph
from dataflow.machine.c_interface import make_builtin
from dataflow.machine.feed_table import FeedTable
from dataflow.planning.engine import Engine
from dataflow.planning.planner import Planner
from dataflow.planning.request import Purpose, Request
from nodes.support.subgraphs import Runner, Subgraph
from tensor_map.dtypes import DType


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
        self._subgraphs = SubgraphExecutors(request.engine)
        self._idle: list[Workspace] = []
        self._feeds = FeedTable(request.graph.inputs)
        #: `run` for a dict of feeds, in one native call; None where they need Python's checks.
        self.repeat: Callable[[Any], list[Any] | None] = _needs_python
        if request.engine.is_native:
            held = (self._idle.pop, self._idle, "state")
            self.repeat = make_builtin(request.engine.entry_point("repeat"), held)

    def run(self, values: Sequence[Any]) -> list[Any]:
        """The outputs, in new memory, for values that fit the graph's inputs."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self.new_workspace()
        try:
            return workspace.run(values)
        finally:
            self._idle.append(workspace)

    def new_workspace(self) -> Workspace:
        if self.request.engine.is_native:
            return NativeWorkspace(self.planner, self._subgraphs, self._feeds)
        return NumpyWorkspace(self.planner, self._subgraphs)

    def learn_to_convert(self, feeds: Mapping[str, Any]) -> None:
        """Has `repeat` take feeds of the types of these, which Python has converted."""
        for position, (name, spec) in enumerate(self._feeds.inputs.items()):
            dtype = getattr(spec, "dtype", None)
            value: Any = feeds.get(name)
            is_array = type(value) is np.ndarray
            if dtype is None or (is_array and _is_plain(value, dtype)):
                continue
            taken = value.dtype.type if is_array else type(value)
            if self._feeds.lacks_converter(position, taken) and (
                symbol := self.request.engine.converter(taken, dtype)
            ):
                self._feeds.add_converter(position, taken, symbol)

    def give_memory_back(self) -> None:
        """Drops the workspaces that no caller is using."""
        self._idle.clear()


def _needs_python(feeds: Any) -> None:
    return None


def _is_plain(array: Any, dtype: DType) -> bool:
    return bool(array.dtype.type is dtype.type and array.flags.c_contiguous and array.flags.aligned)
