"""Runs a graph apart from its session, keeping hold of the stages that the run goes through."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dataflow.execution.executor import Executor
from dataflow.execution.workspace import BoundStage
from dataflow.planning.drafting import Purpose, Request
from dataflow.planning.planner import Planner
from dataflow.planning.signature import Signature
from dataflow.planning.stage import Stage
from nodes.node import Node
from tensor_map.mapping import detach
from tensor_map.specs import Spec


class Watcher(Executor):
    """It has plans of its own, so the first for any inputs is exact."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.stages: list[Stage] = []  # of the last run

    def run(self, values: Sequence[Any]) -> list[Any]:
        self.stages = []
        return super().run(values)

    def run_stage(self, bound: BoundStage, values: Sequence[Any]) -> list[Any]:
        self.stages.append(bound.stage)
        return super().run_stage(bound, values)


class Collector(Watcher):
    """Gives every value bytes of its own, and keeps a copy of each."""

    def __init__(self, request: Request) -> None:
        super().__init__(replace(request, engine=request.engine.with_settings(reuse_memory=False)))
        self.values: dict[str, Any] = {}

    def run_stage(self, bound: BoundStage, values: Sequence[Any]) -> list[Any]:
        results = super().run_stage(bound, values)
        self.values |= {name: detach(value) for name, value in bound.tensors.items()}
        return results


def causes_of_replanning(request: Request, values: Sequence[Any]) -> list[Node]:
    """The nodes that make sizes other than these plan again."""
    watcher = Watcher(request)
    watcher.planner.start.sizes_vary = True
    watcher.run(values)
    return [node for stage in watcher.stages for node in stage.pinned_by]


def first_stage_for(request: Request, specs: Sequence[Spec]) -> tuple[list[Stage], list[Node]]:
    """All that shapes alone tell: one stage, and the nodes in it that make others plan again."""
    request, signature = replace(request, purpose=Purpose.LISTING), Signature.of_specs(specs)
    exact, recording = Planner(request), Planner(request)
    recording.start.sizes_vary = True
    stage, _ = exact.stage(exact.start, signature)
    return [stage], recording.stage(recording.start, signature)[0].pinned_by


def describe_replanning(causes: Sequence[str]) -> str:
    listed = ", ".join(causes[:3]) + (f" and {len(causes) - 3} more" if len(causes) > 3 else "")
    return f"each new size is planned again, because of {listed}"
