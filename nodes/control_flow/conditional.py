"""If."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nodes.registry import implements
from nodes.support.partial_specs import either, require_scalar, unvalued
from nodes.support.subgraphs import Subgraph, SubgraphNode
from tensor_map.dtypes import BOOL, Array
from tensor_map.errors import DataflowError, ModelError
from tensor_map.sizes.specs import Spec, TensorSpec


@implements("If")
class If(SubgraphNode):
    then_branch: Subgraph
    else_branch: Subgraph

    def check_subgraphs(self, inputs: Sequence[str]) -> None:
        if len(inputs) != 1:
            raise ModelError(f"it has {len(inputs)} inputs; expected only the condition")
        for name in self.subgraphs:
            self.require_counts(name, 0, len(self.outputs))

    def inlined_graph(self, inputs: Sequence[Any]) -> tuple[Subgraph, list[int]] | None:
        value = inputs[0].value if isinstance(inputs[0], TensorSpec) else None
        if value is None or value.size != 1 or value.dtype != BOOL:
            return None
        return self.branch(value), list(range(1, len(inputs)))

    def branch(self, condition: Array) -> Subgraph:
        return self.then_branch if condition.item() else self.else_branch

    def determine_output_shape(self, condition: Spec, *captures: Spec) -> tuple[Spec, ...]:
        check_condition(condition)
        if isinstance(condition, TensorSpec) and condition.value is not None:
            return tuple(self.branch(condition.value).determine_output_shapes(captures))
        # A branch that does not fit these shapes fails only if it is taken.
        try:
            then_specs = self.then_branch.determine_output_shapes(captures)
        except DataflowError:
            return tuple(map(unvalued, self.else_branch.determine_output_shapes(captures)))
        try:
            else_specs = self.else_branch.determine_output_shapes(captures)
        except DataflowError:
            return tuple(map(unvalued, then_specs))
        return tuple(map(either, then_specs, else_specs))

    def compute(self, condition: Array, *captures: Any) -> tuple[Any, ...]:
        return tuple(self.runner(self.branch(condition))(captures))


def check_condition(condition: Spec | None) -> None:
    require_scalar(condition, "the condition", BOOL)
