"""Optionals. One that holds a value is just that value, and an empty one is None."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nodes.node import Node
from nodes.registry import implements
from nodes.support.partial_specs import as_element
from tensor_map.dtypes import BOOL, Array
from tensor_map.errors import ExecutionError, ModelError
from tensor_map.sizes.specs import OptionalSpec, Spec, TensorSpec, UnknownSpec, freeze


class PassesValue(Node):
    accepts_unknown = True

    def view_starts(self, x: Spec | None = None) -> Sequence[int] | None:
        return (0,) if isinstance(x, TensorSpec) else None


@implements("Optional")
class Optional(PassesValue):
    type: Any = None

    def prepare(self) -> None:
        if not self.inputs and not isinstance(self.type, Spec):
            raise ModelError("it needs an input or the attribute 'type'")

    def determine_output_shape(self, x: Spec | None = None) -> Spec:
        return OptionalSpec(as_element(self.type)) if x is None else x

    def compute(self, x: Any = None) -> Any:
        return x


@implements("OptionalGetElement")
class OptionalGetElement(PassesValue):
    def determine_output_shape(self, x: Spec) -> Spec:
        return x.element if isinstance(x, OptionalSpec) else x

    def compute(self, x: Any) -> Any:
        if x is None:
            raise ExecutionError("the optional is empty")
        return x


@implements("OptionalHasElement")
class OptionalHasElement(Node):
    accepts_unknown = True

    def determine_output_shape(self, x: Spec | None = None) -> TensorSpec:
        if isinstance(x, OptionalSpec) or x == UnknownSpec():
            return TensorSpec(BOOL, ())
        return TensorSpec.of(freeze(np.array(x is not None)))

    def compute(self, x: Any = None) -> Array:
        return np.array(x is not None)
