"""Runs a graph one node at a time, subgraphs included, and records each node's values."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from dataflow.debug.trace.summary import Summary, summarize
from dataflow.execution.executor import Executor
from dataflow.graph.graph import Graph
from dataflow.planning.engine import Engine
from dataflow.planning.request import Request
from nodes.node import Node
from nodes.support.evaluation import evaluate
from nodes.support.subgraphs import Subgraph, SubgraphNode
from tensor_map.dtypes import Array, is_float
from tensor_map.memory.weights import WeightStore, is_constant
from tensor_map.sizes.specs import UnknownSpec, freeze
from tensor_map.values import detach

_STATE_A_VALUE = ("Constant", "ConstantOfShape")  # an infinity from these is the author's choice
_READ_NO_ELEMENTS = ("Shape", "Size")
_float_limits: Any = ml_dtypes.finfo


@dataclass(frozen=True, eq=False, repr=False)
class TracedStep:
    """One node's run. `position` is in the model's own chain, or in the subgraph that it is in.

    `within` names the subgraphs around it, outermost first.
    """

    position: int
    node: Node
    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]
    within: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def op_type(self) -> str:
        return self.node.op_type

    @cached_property
    def summaries(self) -> dict[str, Summary]:
        """Of the outputs."""
        return {name: summarize(value) for name, value in self.outputs.items()}

    @cached_property
    def makes_non_finite(self) -> bool:
        """Whether it makes a NaN or infinity from finite inputs."""
        if self.op_type in _STATE_A_VALUE or all(s.is_finite for s in self.summaries.values()):
            return False
        return all(summarize(value).is_finite for value in self.inputs.values()) and not self._masks

    @property
    def _masks(self) -> bool:
        """Whether its only faults are -inf, in the two ways that masks are made without one.

        Those are the logarithm of ones and zeros, and narrowing the least number of a wider type.
        """
        if self.op_type not in ("Log", "Cast", "CastLike"):
            return False
        given, made = next(iter(self.inputs.values())), next(iter(self.outputs.values()))
        if not is_float(given.dtype):
            return False
        if self.op_type == "Log":
            return bool(np.isin(given, (0, 1)).all())
        least = _float_limits(given.dtype).min
        return bool((given[~np.isfinite(made)] == least).all())

    @cached_property
    def makes_nan(self) -> bool:
        """Whether it makes a NaN from inputs without one, though they may hold infinities."""
        if self.op_type in _STATE_A_VALUE or not any(s.nans for s in self.summaries.values()):
            return False
        return not any(summarize(value).nans for value in self.inputs.values())

    def __repr__(self) -> str:
        return ", in ".join([f"#{self.position}, {self.node}", *reversed(self.within)])


class Stepper:
    def __init__(self, engine: Engine) -> None:
        self.settings = engine.settings
        self._engine_class = type(engine)
        self._executors: dict[Node, tuple[dict[str, Array], Executor]] = {}

    def run(
        self,
        graph: Graph,
        feeds: Mapping[str, Any],
        steps: list[TracedStep],
        within: tuple[str, ...] = (),
    ) -> list[Any]:
        """Adds to `steps` as it goes. Values known before a run are read-only, as in a plan."""
        values = {**graph.constants, **feeds}
        for node in _needed(graph):
            inputs = {name: values[name] for name in node.inputs if name}
            if isinstance(node, SubgraphNode) and node.subgraphs:
                made = self._run_subgraphs(node, inputs, steps, within)
            else:
                made = self._run_alone(node, inputs)
            if not within:  # only a subgraph's nodes run again, and each executor holds an arena
                self._executors.clear()
            values |= made
            steps.append(TracedStep(graph.positions[node], node, inputs, made, within))
        return [values[name] for name in graph.outputs]

    def _run_alone(self, node: Node, inputs: Mapping[str, Any]) -> dict[str, Any]:
        known = {name: value for name, value in inputs.items() if _is_known(value)}
        fed = {name: value for name, value in inputs.items() if name not in known}
        outputs = [name for name in node.outputs if name]
        if node not in self._executors or not _are_same(known, self._executors[node][0]):
            alone = Graph([node], dict.fromkeys(fed, UnknownSpec()), outputs, known)
            # What it packs is of no use to the session, and dies with this executor.
            engine = self._engine_class(self.settings, WeightStore(self.settings.memory_limit))
            self._executors[node] = (known, Executor(Request(alone, engine)))
        made = self._executors[node][1].run(list(fed.values()))
        if node.op_type in _READ_NO_ELEMENTS or (node.deterministic and not fed):
            made = [freeze(one) if isinstance(one, np.ndarray) else one for one in made]
        return dict(zip(outputs, made, strict=True))

    def _run_subgraphs(
        self,
        node: SubgraphNode,
        inputs: Mapping[str, Any],
        steps: list[TracedStep],
        within: tuple[str, ...],
    ) -> dict[str, Any]:
        """Of a body's iterations it keeps the last, and the first to make each kind of fault."""
        attributes = {graph: name for name, graph in node.subgraphs.items()}
        latest: list[TracedStep] = []
        faults: set[tuple[bool, bool]] = set()
        count = 0

        def run(graph: Subgraph, values: Sequence[Any]) -> list[Any]:
            nonlocal count
            assert isinstance(graph, Graph)
            found = {(step.makes_non_finite, step.makes_nan) for step in latest} - {(False, False)}
            if not found <= faults:
                faults.update(found)
                steps.extend(latest)
            latest.clear()
            part = attributes[graph] if node.op_type == "If" else f"iteration {count}"
            count += 1
            kept = [value if _is_known(value) else detach(value) for value in values]
            feeds = dict(zip(graph.inputs, kept, strict=True))
            return list(map(detach, self.run(graph, feeds, latest, (*within, f"{part} of {node}"))))

        limit = self.settings.memory_limit
        runnable = node.running_with(lambda graph: functools.partial(run, graph), limit)
        try:
            made = evaluate(runnable, [inputs.get(name) for name in node.inputs], limit)
        finally:
            steps.extend(latest)
        return {name: detach(one) for name, one in zip(node.outputs, made, strict=False) if name}


def _needed(graph: Graph) -> Iterator[Node]:
    """The nodes that an output depends on: a run never meets the others."""
    wanted, needed = set(graph.outputs), []
    for node in reversed(graph.positions):
        if not wanted.isdisjoint(node.outputs):
            needed.append(node)
            wanted.update(filter(None, node.inputs))
    return reversed(needed)


def _is_known(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_constant(value)


def _are_same(left: Mapping[str, Array], right: Mapping[str, Array]) -> bool:
    return left.keys() == right.keys() and all(
        one is right[name]
        or (one.shape, one.tobytes()) == (right[name].shape, right[name].tobytes())
        for name, one in left.items()
    )
