"""Plans If, Loop and Scan in place, so that their subgraphs run inside the stage's own walk.

Each function returns the node's outputs. It returns None, having added no action, where a size
depends on data or changes between iterations: the subgraphs then get stages of their own.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from dataflow.planning.actions import Action, Branch, Operation, Repeat
from dataflow.planning.engine import Engine
from dataflow.planning.own_nodes import CopyItem, CountIteration, Refusal
from dataflow.steady_state import NotSteadyError
from nodes.control_flow.conditional import If
from nodes.control_flow.loop import Loop
from nodes.control_flow.scan import Scan
from nodes.node import Node
from nodes.support.axes import normalize_axis
from nodes.support.evaluation import check_size, output_specs
from nodes.support.subgraphs import Subgraph, SubgraphNode
from tensor_map.dtypes import BOOL, INT64, STRING
from tensor_map.errors import DataflowError
from tensor_map.memory.entries import Entry, Home
from tensor_map.sizes.recording import allows_shortcut
from tensor_map.sizes.specs import TensorSpec, freeze, is_plannable

TRUE = Entry(TensorSpec.of(freeze(np.array(True))))
NO_LIMIT = Entry(TensorSpec.of_sizes(sys.maxsize))
BEFORE_THE_FIRST = Entry(TensorSpec.of_sizes(-1))  # as a loop's counter


class Follower(Protocol):
    """The stage builder, which calls this module in turn."""

    engine: Engine

    def follow_whole(
        self, graph: Subgraph, inputs: Sequence[Entry], actions: list[Action]
    ) -> list[Entry] | None: ...

    def operation(
        self, node: Node, inputs: Sequence[Entry | None], outputs: Sequence[Entry | None]
    ) -> Operation: ...

    def copy(self, source: Entry, target: Entry, name: str) -> Operation: ...


def plan_in_place(
    builder: Follower, node: SubgraphNode, inputs: list[Any], actions: list[Action]
) -> list[Entry] | None:
    given = [None if entry is None else entry.spec for entry in inputs]
    added: list[Action] = []
    outputs = None
    if (inlined := node.inlined_graph(given)) is not None:
        graph, taken = inlined
        outputs = builder.follow_whole(graph, [inputs[position] for position in taken], added)
    elif isinstance(node, If):
        outputs = _plan_branch(builder, node, inputs, added)
    elif isinstance(node, Loop | Scan) and builder.engine.settings.optimize:
        outputs = _LoopPlanner(builder, node, inputs, added).plan()
    if outputs is not None:
        actions += added
    return outputs


def _plan_branch(
    builder: Follower, node: If, inputs: list[Entry], actions: list[Action]
) -> list[Entry] | None:
    condition, *captures = inputs
    specs = [entry.spec for entry in inputs]
    if not condition.is_tensor or not all(map(is_plannable, output_specs(node, specs))):
        return None
    arms: tuple[list[Action], list[Action]] = ([], [])
    planned: list[tuple[list[Action], list[Entry]]] = []
    for graph, arm in zip((node.then_branch, node.else_branch), arms, strict=True):
        try:
            made = builder.follow_whole(graph, captures, arm)
        except NotSteadyError:
            raise
        except DataflowError as error:
            arm[:] = [builder.operation(Refusal(node, graph, specs[1:], error), (), (None,))]
            continue
        if made is None:
            return None
        planned.append((arm, made))
    if not planned or _specs_of(planned[0][1]) != _specs_of(planned[-1][1]):
        return None
    outputs = [entry.like() for entry in planned[0][1]]
    for arm, made in planned:
        taken = {entry.buffer for entry in (*captures, *outputs)}
        for name, entry, output in zip(node.outputs, made, outputs, strict=True):
            buffer = entry.buffer
            if buffer is not None and buffer not in taken and fills_its_buffer(entry):
                buffer.host = output.buffer
            else:
                arm.append(builder.copy(entry, output, name or "unused"))
    actions.append(Branch(node, condition, arms))
    return outputs


def fills_its_buffer(entry: Entry) -> bool:
    """Whether it is a tensor that steps write, and all that there is of its buffer."""
    buffer = entry.buffer
    if buffer is None or buffer.home not in (Home.ARENA, Home.OBJECTS) or not entry.is_tensor:
        return False
    return allows_shortcut(entry.size, buffer.count)


def _specs_of(entries: Sequence[Entry]) -> list[Any]:
    return [entry.spec for entry in entries]


def _are_numbers(entries: Sequence[Entry]) -> bool:
    return all(entry.is_tensor and entry.dtype != STRING for entry in entries)


class _LoopPlanner:
    """Carried values have places of their own, which each iteration ends by copying into."""

    def __init__(
        self, builder: Follower, node: Loop | Scan, inputs: list[Any], actions: list[Action]
    ) -> None:
        self.builder = builder
        self.node = node
        self.inputs = inputs
        self.actions = actions
        self.body: list[Action] = []
        self.goes_on = Entry(TensorSpec(BOOL, ()))

    def plan(self) -> list[Entry] | None:
        given = [None if entry is None else entry.spec for entry in self.inputs]
        specs = output_specs(self.node, given)
        if not all(isinstance(spec, TensorSpec) and spec.is_concrete for spec in specs):
            return None
        outputs = [Entry(spec).like() for spec in specs]
        if not _are_numbers(outputs):
            return None
        for output in outputs:
            check_size(self.node, output.spec, self.builder.engine.settings.memory_limit)
        if isinstance(self.node, Loop):
            is_planned = self._plan_loop(self.node, outputs)
        else:
            is_planned = self._plan_scan(self.node, outputs)
        return outputs if is_planned else None

    def _plan_loop(self, node: Loop, outputs: list[Entry]) -> bool:
        limit, condition, initial, captures = node.parts(self.inputs)
        count, true = node.leading_inputs()
        counter = Entry(TensorSpec(INT64, count.shape))
        limit = limit or NO_LIMIT
        carried, filled = outputs[: len(initial)], outputs[len(initial) :]
        self._begin(counter, limit, condition or TRUE, initial, carried)
        made = self._follow_body([counter, Entry(TensorSpec.of(true)), *carried, *captures])
        if made is None or made[0].dtype != BOOL or made[0].size != 1:
            return False
        walks = [(0, 1)] * len(filled)
        return self._end(counter, limit, made[0], made[1:], carried, filled, walks)

    def _plan_scan(self, node: Scan, outputs: list[Entry]) -> bool:
        states, sources, captures = node.parts(self.inputs)
        if not _are_numbers(sources):
            return False
        counter, items = Entry(TensorSpec(INT64, ())), []
        for source, (axis, step) in zip(sources, node.input_walks(), strict=True):
            axis = normalize_axis(axis, source.rank)
            limit = Entry(TensorSpec.of_sizes(source.shape[axis]))
            shape = source.shape[:axis] + source.shape[axis + 1 :]
            items.append(Entry(TensorSpec(source.dtype, shape)))
            take = CopyItem(node, axis, backward=step < 0, puts=False)
            self.body.append(self.builder.operation(take, [source, counter], items[-1:]))
        carried, filled = outputs[: len(states)], outputs[len(states) :]
        self._begin(counter, limit, TRUE, states, carried)
        made = self._follow_body([*carried, *items, *captures])
        walks = node.output_walks(len(states))
        return made is not None and self._end(counter, limit, TRUE, made, carried, filled, walks)

    def _begin(
        self,
        counter: Entry,
        limit: Entry,
        condition: Entry,
        initial: list[Entry],
        carried: list[Entry],
    ) -> None:
        for first, place in zip(initial, carried, strict=True):
            self.actions.append(self.builder.copy(first, place, "carried"))
        self.actions.append(self._count(counter, limit, condition, BEFORE_THE_FIRST))

    def _follow_body(self, inputs: list[Entry]) -> list[Entry] | None:
        try:
            made = self.builder.follow_whole(self.node.body, inputs, self.body)
        except NotSteadyError:
            raise
        except DataflowError:  # a body that does not fit fails only if it runs
            return None
        return made if made is not None and _are_numbers(made) else None

    def _end(
        self,
        counter: Entry,
        limit: Entry,
        condition: Entry,
        made: list[Entry],
        carried: list[Entry],
        filled: list[Entry],
        walks: Sequence[tuple[int, int]],
    ) -> bool:
        following, items = made[: len(carried)], made[len(carried) :]
        if _specs_of(following) != _specs_of(carried):
            return False
        for item, output, (axis, step) in zip(items, filled, walks, strict=True):
            axis = normalize_axis(axis, output.rank)
            if item.shape != output.shape[:axis] + output.shape[axis + 1 :]:
                return False
            put = CopyItem(self.node, axis, backward=step < 0, puts=True)
            self.body.append(self.builder.operation(put, [item, counter], [output]))
        # A value that lies in a place about to change is first moved out of it.
        changing = {entry.buffer for entry in (counter, *carried)}
        copies = []
        for entry, place in zip(following, carried, strict=True):
            if entry.buffer is place.buffer:
                continue
            source = entry
            if entry.buffer in changing:
                source = entry.like()
                self.body.append(self.builder.copy(entry, source, "carried"))
            copies.append(self.builder.copy(source, place, "carried"))
        self.body += [self._count(counter, limit, condition, counter), *copies]
        self.actions.append(Repeat(self.node, self.goes_on, self.body, filled))
        return True

    def _count(self, counter: Entry, limit: Entry, condition: Entry, previous: Entry) -> Operation:
        node, inputs = CountIteration(self.node), [limit, condition, previous]
        return self.builder.operation(node, inputs, [counter, self.goes_on])
