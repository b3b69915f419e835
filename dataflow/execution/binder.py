"""Turns a stage's actions into one callable over a tensor map."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from dataflow.planning.stage import Action, Branch, Operation, Stage
from nodes.node import Node, Step
from nodes.support.evaluation import bind_step, blame
from nodes.support.subgraphs import Runner, Subgraph, SubgraphNode
from tensor_map.errors import ExecutionError
from tensor_map.mapping import TensorMap
from tensor_map.scratch import Scratch

# NumPy keeps its error state in a context variable, and `errstate` would cost 2 us a call.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")


class Binder:
    def __init__(
        self,
        stage: Stage,
        tensors: TensorMap,
        scratch: Scratch,
        make_runner: Callable[[Subgraph], Runner],
    ) -> None:
        self.stage = stage
        self.tensors = tensors
        self.scratch = scratch
        self.make_runner = make_runner

    def chain(self, actions: Sequence[Action]) -> Step:
        links = self.links(actions)
        if len(links) == 1 and actions[0].is_native:
            return links[0][1]
        return functools.partial(_walk, links)

    def links(self, actions: Sequence[Action]) -> list[tuple[Node | None, Step]]:
        """Each step, with the node to blame if it fails; None where the step does that itself."""
        links: list[tuple[Node | None, Step]] = []
        for action in actions:
            if action in self.stage.tables:
                links.append((None, self.stage.tables[action].bind(self.tensors, self._explain)))
            elif isinstance(action, Branch) and not action.is_native:
                links.append((None, self._branch(action)))
            elif isinstance(action, Operation) and not action.is_native:
                links.append((action.node, self.numpy_step(action)))
        return links

    def numpy_step(self, operation: Operation) -> Step:
        place = self.tensors.place
        self.scratch.next_step()
        return bind_step(
            self.runnable(operation.node),
            [None if entry is None else place(entry) for entry in operation.inputs],
            [None if entry is None else place(entry) for entry in operation.outputs],
            self.scratch,
        )

    def runnable(self, node: Node) -> Node:
        if isinstance(node, SubgraphNode):
            return node.running_with(self.make_runner, self.scratch.limit)
        return node

    def _branch(self, branch: Branch) -> Step:
        condition = self.tensors.place(branch.condition)
        if_true, if_false = map(self.chain, branch.arms)
        return lambda: if_true() if condition else if_false()

    def _explain(self, operation: Operation) -> NoReturn:
        """A kernel only says that it failed. The node's NumPy step says why."""
        _walk([(operation.node, self.numpy_step(operation))])
        raise ExecutionError(f"{operation.node}: its kernel refused these values")


def _walk(links: Sequence[tuple[Node | None, Step]]) -> None:
    _QUIET.copy().run(_walk_quietly, links)


def _walk_quietly(links: Sequence[tuple[Node | None, Step]]) -> None:
    node = None
    try:
        for node, step in links:  # noqa: B007
            step()
    except Exception as error:
        if node is None:
            raise
        raise blame(node, error) from error
