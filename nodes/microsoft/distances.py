"""CDist, which skl2onnx writes for nearest neighbours and Gaussian processes."""

from __future__ import annotations

from typing import Literal

from nodes.fused.distances import SquaredDistances
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import require_rank
from nodes.support.composite import Composite, Definition, Operand
from nodes.support.input_types import FLOATS, taking
from tensor_map.specs import TensorSpec


@implements("CDist", domain=MICROSOFT_DOMAIN)
class CDist(Composite):
    """The distance from each row of `a` to each row of `b`."""

    metric: Literal["sqeuclidean", "euclidean"] = "sqeuclidean"

    input_rules = taking(a=FLOATS, b="a")

    def define(self, graph: Definition, a: TensorSpec, b: TensorSpec) -> Operand:
        require_rank(a, "A", 2)
        require_rank(b, "B", 2)
        squares = graph.add(SquaredDistances, a, b)
        return graph.add("Sqrt", squares) if self.metric == "euclidean" else squares
