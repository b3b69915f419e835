"""The determine-output-shape pass: a spec for every value, with the small values that are known."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from nodes.node import Node
from nodes.support.evaluation import evaluate, output_specs
from nodes.support.subgraphs import SubgraphNode
from tensor_map.dtypes import BOOL, INT32, INT64, Array
from tensor_map.errors import DataflowError, ShapeError
from tensor_map.sizes.dimensions import UndecidedError
from tensor_map.sizes.recording import is_recorded
from tensor_map.sizes.specs import SMALL, Spec, TensorSpec, UnknownSpec, freeze

_SMALL_MEMORY = 1 << 24


def determine_specs(
    nodes: Iterable[Node],
    inputs: Mapping[str, Spec],
    constants: Mapping[str, Array],
    *,
    lenient: bool = False,
) -> dict[str, Spec]:
    """With `lenient`, a node that does not fit its inputs gives unknown specs, not an error."""
    specs: dict[str, Spec] = {name: TensorSpec.of(value) for name, value in constants.items()}
    specs.update(inputs)
    for node in nodes:
        given = [specs[name] if name else None for name in node.inputs]
        try:
            made = with_values(node, given, output_specs(node, given))
        except ShapeError:
            if not lenient:
                raise
            made = [UnknownSpec()] * len(node.outputs)
        specs.update(zip(node.outputs, made, strict=False))
    specs.pop("", None)
    return specs


def can_fold(node: Node) -> bool:
    return node.deterministic and not isinstance(node, SubgraphNode)


def with_values(node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> Sequence[Spec]:
    """`outputs`, with their elements where they are small and follow from the inputs' specs."""
    symbolic = False
    for spec in inputs:
        if spec is not None:
            if type(spec) is not TensorSpec or (spec.value is None and spec.symbols is None):
                return outputs
            symbolic |= spec.value is None
    if not can_fold(node) or not all(map(_is_small, outputs)) or outputs[0].elements is not None:
        return outputs
    with suppress(DataflowError, UndecidedError, ArithmeticError, IndexError):  # left to the run
        if not symbolic:
            given = [None if spec is None else spec.value for spec in inputs]
            values = evaluate(node, given, _SMALL_MEMORY)
            pairs = zip(outputs, values, strict=False)
            return [
                spec if value is None else TensorSpec.of(freeze(value)) for spec, value in pairs
            ]
        if outputs[0].dtype in (INT64, INT32, BOOL):
            elements = node.symbolic_value(*inputs)
            if elements is not None:
                return [TensorSpec.of_sizes(elements, outputs[0].dtype), *outputs[1:]]
    return outputs


def _is_small(spec: Any) -> bool:
    if type(spec) is not TensorSpec or not spec.is_concrete or any(map(is_recorded, spec.shape)):
        return False
    return bool(spec.size <= SMALL)
