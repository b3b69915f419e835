"""SequenceAt, of a sequence whose items are values of the graph."""

from __future__ import annotations

import numpy as np

from nodes.node import Node, Step
from nodes.support.partial_specs import require_scalar
from nodes.tensor.sequences import checked_position
from tensor_map.dtypes import INT32, INT64, Array
from tensor_map.sizes.specs import Spec, TensorSpec, UnknownSpec


class PickItem(Node):
    """The items have one dtype. Where their shapes differ, each position has a plan of its own."""

    def determine_output_shape(self, position: TensorSpec, *items: TensorSpec) -> Spec:
        require_scalar(position, "the position", INT32, INT64)
        if all(item == items[0] for item in items):
            return items[0].without_value()
        known = position.integers()
        if known is None:
            return UnknownSpec(items[0].dtype)
        return items[checked_position(known[0], items)].without_value()

    def bind(self, position: Array, *items: Array, out: Array) -> Step:
        return lambda: np.copyto(out, items[checked_position(position.item(), items)])
