"""If."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nodes.axes import require_one_element
from nodes.registry import register
from nodes.subgraphs import Subgraph, SubgraphNode
from tensor_map.dimensions import size_from_data
from tensor_map.dtypes import BOOL, Array
from tensor_map.errors import ModelError, ShapeError
from tensor_map.specs import OptionalSpec, Spec, TensorSpec, UnknownSpec


@register("If")
class If(SubgraphNode):
    then_branch: Subgraph
    else_branch: Subgraph

    def prepare(self) -> None:
        for name, branch in self.subgraphs.items():
            if len(branch.outputs) != len(self.outputs):
                raise ModelError(
                    f"{name} has {len(branch.outputs)} outputs for {len(self.outputs)}"
                )

    def stand_in(self, inputs: Sequence[Any]) -> tuple[Subgraph, list[int]] | None:
        condition = inputs[0]
        if isinstance(condition, TensorSpec) and condition.value is not None:
            check_condition(condition)
            return self.branch(condition.value), list(range(1, len(inputs)))
        return None

    def branch(self, condition: Array) -> Subgraph:
        return self.then_branch if condition.item() else self.else_branch

    def determine_output_shape(self, condition: Spec, *captures: Spec) -> tuple[Spec, ...]:
        if isinstance(condition, TensorSpec):
            check_condition(condition)
            if condition.value is not None:
                return tuple(self.branch(condition.value).determine_output_shapes(captures))
        # A branch that does not fit these shapes fails only if it is taken.
        try:
            then_specs = self.then_branch.determine_output_shapes(captures)
        except ShapeError:
            return tuple(map(_unvalued, self.else_branch.determine_output_shapes(captures)))
        try:
            else_specs = self.else_branch.determine_output_shapes(captures)
        except ShapeError:
            return tuple(map(_unvalued, then_specs))
        return tuple(map(either, then_specs, else_specs))

    def compute(self, condition: Array, *captures: Any) -> tuple[Any, ...]:
        return tuple(self.runner(self.branch(condition))(captures))


def check_condition(condition: TensorSpec) -> None:
    require_one_element(condition, "the condition")
    if condition.dtype != BOOL:
        raise ShapeError("the condition must be a bool")


def _unvalued(spec: Spec) -> Spec:
    return spec.without_value() if isinstance(spec, TensorSpec) else spec


def either(left: Spec, right: Spec) -> Spec:
    """What holds for a value that has one of two specs."""
    if isinstance(left, TensorSpec | UnknownSpec) and isinstance(right, TensorSpec | UnknownSpec):
        if left.dtype is None or right.dtype is None or left.dtype != right.dtype:
            return UnknownSpec()
        if (
            isinstance(left, UnknownSpec)
            or isinstance(right, UnknownSpec)
            or left.rank != right.rank
        ):
            return UnknownSpec(left.dtype)
        pairs = zip(left.shape, right.shape, strict=True)
        return left.with_shape([a if a == b else size_from_data() for a, b in pairs])
    if type(left) is type(right):
        return left if left == right else type(left)()  # type: ignore[call-arg]
    return OptionalSpec() if OptionalSpec in (type(left), type(right)) else UnknownSpec()
