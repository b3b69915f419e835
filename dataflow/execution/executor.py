"""Runs one graph for any number of callers at once."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dataflow.execution.native_workspace import NativeWorkspace
from dataflow.execution.plans import Plans
from dataflow.execution.workspace import Workspace
from dataflow.machine.c_interface import make_builtin
from dataflow.machine.feed_table import FeedTable
from tensor_map.dtypes import DType
from tensor_map.process.deferred import Deferred
from tensor_map.process.uninterrupted import LazyModule
from tensor_map.sizes.specs import MapSpec

if TYPE_CHECKING:
    from dataflow.execution import numpy_workspace
    from dataflow.planning import planner
    from dataflow.planning.planner import Planner
    from dataflow.planning.request import Request
    from nodes.support.subgraphs import Runner
else:
    numpy_workspace = LazyModule("dataflow.execution.numpy_workspace")
    planner = LazyModule("dataflow.planning.planner")


class Executor:
    """Each caller takes a workspace from those that are idle, or makes one."""

    def __init__(self, source: Request | Plans) -> None:
        self.plans = source if isinstance(source, Plans) else Plans.of(planner.Planner(source))
        self.feeds = FeedTable(self.plans.inputs)
        self._runner_for = functools.partial(_subgraph_runner, self.plans.planner, {})
        self._idle: deque[Workspace] = deque()  # a list would allocate on every call
        #: `run` for a dict of feeds, in one native call; None where they need Python's checks.
        self.repeat: Callable[[Any], list[Any] | None] = _needs_python
        if self.is_native:
            held = (self._idle.pop, self._idle, "state", self._idle.append)
            self.repeat = make_builtin(self.plans.entry_point("repeat"), held)

    @property
    def is_native(self) -> bool:
        return self.plans.settings.engine == "native"

    @property
    def planner(self) -> Planner:
        return self.plans.planner()

    @property
    def request(self) -> Request:
        return self.planner.request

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
        if self.is_native:
            return NativeWorkspace(self.plans, self._runner_for, self.feeds)
        return numpy_workspace.NumpyWorkspace(self.planner, self._runner_for)

    def learn_to_convert(self, feeds: Mapping[str, Any]) -> None:
        """Has `repeat` take feeds of the types of these, which Python has converted."""
        for position, (name, spec) in enumerate(self.feeds.inputs.items()):
            kind: Any = spec if isinstance(spec, MapSpec) else getattr(spec, "dtype", None)
            value: Any = feeds.get(name)
            is_array = type(value) is np.ndarray
            if kind is None or (is_array and _is_plain(value, kind)):
                continue
            taken = value.dtype.type if is_array else type(value)
            if self.feeds.is_new(position, taken):
                symbol = self.request.engine.converter(taken, kind)
                self.feeds.add_converter(position, taken, symbol)

    def give_memory_back(self) -> None:
        """Drops the workspaces that no caller is using."""
        self._idle.clear()


def _subgraph_runner(outer: Deferred[Planner], made: dict[Any, Runner], graph: Any) -> Runner:
    """A subgraph that is run by its node has an executor of its own."""
    if graph not in made:
        made[graph] = Executor(outer().request.for_subgraph(graph)).run
    return made[graph]


def _needs_python(feeds: Any) -> None:
    return None


def _is_plain(array: Any, dtype: DType) -> bool:
    return bool(array.dtype.type is dtype.type and array.flags.c_contiguous and array.flags.aligned)
