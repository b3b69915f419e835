"""Runs a graph apart from its session, keeping hold of the stages that the run goes through."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dataflow.execution.executor import Executor
from dataflow.planning.actions import Operation
from dataflow.planning.own_nodes import Callback
from dataflow.planning.planner import Planner
from dataflow.planning.request import Purpose, Request
from dataflow.planning.stage import Stage
from nodes.node import Node
from tensor_map.memory.mapping import TensorMap
from tensor_map.sizes.specs import Spec
from tensor_map.values import detach


class Watcher:
    """It has plans of its own, each of which ends with a call of `after_stage`.

    Unless it takes `templates`, the first at each place has plain sizes, to be printed.
    """

    def __init__(self, request: Request, templates: bool = False) -> None:
        self.request = replace(request, adapt=self.adapt, starts_exact=not templates)
        self._executor = Executor(self.request)
        self._stages: dict[Stage, None] = {}

    @property
    def stages(self) -> list[Stage]:
        """Of the last run. Those in a loop come once."""
        return list(self._stages)

    def run(self, values: Sequence[Any]) -> list[Any]:
        self._stages.clear()
        return self._executor.run(values)

    def adapt(self, stage: Stage) -> None:
        watching = Callback(functools.partial(self.after_stage, stage))
        stage.actions = [*stage.actions, Operation(watching, (), (None,))]

    def after_stage(self, stage: Stage, tensors: TensorMap) -> None:
        self._stages[stage] = None


class Collector(Watcher):
    """Gives every value bytes of its own, and keeps a copy of each."""

    def __init__(self, request: Request) -> None:
        engine = request.engine.with_settings(reuse_memory=False)
        super().__init__(replace(request, engine=engine), templates=True)
        self.values: dict[str, Any] = {}

    def after_stage(self, stage: Stage, tensors: TensorMap) -> None:
        super().after_stage(stage, tensors)
        self.values |= {name: detach(value) for name, value in tensors.named(stage.entries).items()}


def causes_of_replanning(request: Request, values: Sequence[Any]) -> list[Node]:
    """The nodes that make sizes other than these plan again."""
    watcher = Watcher(request, templates=True)
    watcher.run(values)
    return list(dict.fromkeys(node for stage in watcher.stages for node in stage.pinned_by))


def first_stage_for(request: Request, specs: Sequence[Spec]) -> tuple[list[Stage], list[Node]]:
    """All that shapes alone tell: one stage, and the nodes in it that make others plan again."""
    planner = Planner(replace(request, purpose=Purpose.LISTING, starts_exact=True))
    exact, template = planner.plan(0, specs), planner.plan(0, specs)
    return [exact], template.pinned_by


def describe_replanning(causes: Sequence[str]) -> str:
    listed = ", ".join(causes[:3]) + (f" and {len(causes) - 3} more" if len(causes) > 3 else "")
    return f"each new size is planned again, because of {listed}"
