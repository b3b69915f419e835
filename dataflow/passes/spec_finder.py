"""The shape pass as the optimiser runs it: a rule is not asked the same question twice.

A large model repeats its layers, and each layer repeats its arithmetic on sizes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dataflow.graph.graph import Arm
from dataflow.graph.shapes import with_values
from dataflow.passes.meaning import content_of, meaning_of
from nodes.control_flow.conditional import If
from nodes.node import Node
from nodes.support.evaluation import output_specs
from nodes.support.partial_specs import either, unvalued
from tensor_map.dtypes import Array
from tensor_map.errors import DataflowError, ShapeError
from tensor_map.sizes.assumptions import Assumptions
from tensor_map.sizes.dimensions import Symbol, symbols_in
from tensor_map.sizes.specs import SMALL, Spec, TensorSpec, UnknownSpec


class SpecFinder:
    """For one pass over a graph. Equal specs become one object, so their `id` can stand for them.

    What the rules assume goes to the active `Assumptions`, or inside one of `arms`, to that one's.
    """

    def __init__(self, arms: Mapping[Arm, Assumptions], lenient: bool) -> None:
        self._arms = arms
        self._lenient = lenient
        self._shared: dict[Hashable, Spec] = {}  # it keeps alive every spec whose `id` is in use
        self._answers: dict[Hashable, Sequence[Spec]] = {}
        self._symbols: set[Symbol] = set()

    def find(
        self, nodes: Iterable[Node], inputs: Mapping[str, Spec], constants: Mapping[str, Array]
    ) -> dict[str, Spec]:
        specs: dict[str, Any] = {
            name: self._share(TensorSpec.of(value)) for name, value in constants.items()
        }
        specs |= {name: self._share(spec) for name, spec in inputs.items()}
        for node in nodes:
            given = [specs[name] if name else None for name in node.inputs]
            specs.update(zip(node.outputs, self._answer(node, given), strict=False))
        specs.pop("", None)
        return specs

    def _answer(self, node: Node, given: list[Any]) -> Sequence[Spec]:
        meaning = meaning_of(node)
        question = (meaning, *map(id, given))
        answer = self._answers.get(question)
        if answer is None:
            known_symbols = len(self._symbols)
            answer = [self._share(spec) for spec in self._ask(node, given)]
            # A new symbol is a size that depends on this node's own data.
            if meaning is not None and len(self._symbols) == known_symbols:
                self._answers[question] = answer
        return answer

    def _ask(self, node: Node, given: list[Any]) -> Sequence[Spec]:
        try:
            if isinstance(node, If) and Arm(node.inputs[0], True) in self._arms:
                return self._ask_each_arm(node, given)
            return with_values(node, given, output_specs(node, given))
        except ShapeError:
            if not self._lenient:
                raise
            return [UnknownSpec()] * len(node.outputs)

    def _ask_each_arm(self, node: If, given: list[Any]) -> Sequence[Spec]:
        """As the If's own rule does: an arm that does not fit fails only if it is taken."""
        answers = []
        for is_taken in (True, False):
            condition = TensorSpec.of(np.array(is_taken))
            with self._arms[Arm(node.inputs[0], is_taken)].recording(), suppress(DataflowError):
                answers.append(output_specs(node, [condition, *given[1:]]))
        if not answers:
            return output_specs(node, given)  # for its error
        return [unvalued(spec) for spec in map(either, answers[0], answers[-1])]

    def _share(self, spec: Spec) -> Spec:
        shared = self._shared.setdefault(_content(spec), spec)
        if shared is spec and isinstance(spec, TensorSpec) and spec.value is None:
            for size in (*spec.shape, *(spec.sizes() or ())):
                self._symbols.update(symbols_in(size))
        return shared


def _content(spec: Spec) -> Hashable:
    if not isinstance(spec, TensorSpec):
        return id(spec)
    if spec.value is None:
        return spec.dtype, spec.shape, spec.sizes()
    if spec.value.size > SMALL or spec.dtype.hasobject:
        return id(spec)
    return content_of(spec.value)
