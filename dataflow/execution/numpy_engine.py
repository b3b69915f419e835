"""The engine that lowers nothing: Python walks a stage's NumPy steps."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dataflow.planning.actions import Action, Branch, Operation, Repeat
from dataflow.planning.engine import Engine, Runnable, Shortcut, StepSource
from dataflow.planning.stage import Stage
from nodes.control_flow.stopping import check_not_stopped
from nodes.node import Step
from nodes.support.steps import in_order
from tensor_map.dtypes import DType
from tensor_map.mapping import TensorMap


class NumpyEngine(Engine):
    is_native = False

    def lower(self, operation: Operation) -> None:
        pass

    def encode(self, stage: Stage) -> int:
        return 0

    def bind(self, stage: Stage, source: StepSource) -> Runnable:
        tensors, walk = source.tensors, _chain(stage.actions, source)
        results = [
            (tensors.sizes.of_each(entry.shape), entry.dtype) if entry.is_tensor else None
            for entry in stage.results
        ]
        releases = self.settings.reuse_memory
        return Runnable(walk, functools.partial(_run, walk, tensors, results, releases))

    def shortcut(self, idle: list[Any]) -> Shortcut:
        return lambda feeds: None


def _run(
    walk: Step,
    tensors: TensorMap,
    results: Sequence[tuple[tuple[int, ...], DType] | None],
    releases: bool,
    values: Sequence[Any],
) -> list[Any]:
    external = tensors.external
    try:
        external[:] = values
        external += [None if result is None else np.empty(*result) for result in results]
        walk()
        return external[len(values) :]
    finally:
        external.clear()
        if releases:
            tensors.release_objects()


def _chain(actions: Sequence[Action], source: StepSource) -> Step:
    steps = []
    for _, group in itertools.groupby(actions, type):
        run = list(group)
        if operations := [action for action in run if isinstance(action, Operation)]:
            steps.append(source.steps(operations))
        steps += [_branch(action, source) for action in run if isinstance(action, Branch)]
        steps += [_loop(action, source) for action in run if isinstance(action, Repeat)]
    return in_order(*steps)


def _branch(branch: Branch, source: StepSource) -> Step:
    condition = source.tensors.place(branch.condition)
    if_true, if_false = (_chain(arm, source) for arm in branch.arms)
    return lambda: if_true() if condition else if_false()


def _loop(loop: Repeat, source: StepSource) -> Step:
    condition, body = source.tensors.place(loop.condition), _chain(loop.body, source)

    def step() -> None:
        while condition:
            body()
            check_not_stopped()

    return step
