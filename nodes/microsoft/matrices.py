"""onnxruntime's operators on whole matrices: Inverse and CDist."""

from __future__ import annotations

from typing import Literal

import numpy as np

from nodes.fused.distances import SquaredDistances
from nodes.node import Node, Step
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import require_least_rank, require_rank
from nodes.support.composite import Composite, Definition, Operand
from nodes.support.input_types import FLOATS, taking
from nodes.support.steps import in_float32
from tensor_map.dtypes import Array
from tensor_map.errors import ExecutionError
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.specs import TensorSpec


@implements("Inverse", domain=MICROSOFT_DOMAIN)
class Inverse(Node):
    """Of each matrix in the last two axes. One that is singular is an error."""

    input_rules = taking(X=FLOATS)

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_least_rank(x, "X", 2)
        same_size(x.shape[-2], x.shape[-1], "the rows and the columns of a matrix")
        return x.without_value()

    @in_float32
    def bind(self, x: Array, *, out: Array) -> Step:
        def step() -> None:
            try:
                out[...] = np.linalg.inv(x)
            except np.linalg.LinAlgError:
                first = np.argmin(np.linalg.slogdet(x).sign != 0)
                raise ExecutionError(f"matrix {first} is singular, and has no inverse") from None

        return step


@implements("CDist", domain=MICROSOFT_DOMAIN)
class CDist(Composite):
    """The distance from each row of `a` to each row of `b`. skl2onnx writes it for neighbours."""

    metric: Literal["sqeuclidean", "euclidean"] = "sqeuclidean"

    input_rules = taking(a=FLOATS, b="a")

    def define(self, graph: Definition, a: TensorSpec, b: TensorSpec) -> Operand:
        require_rank(a, "A", 2)
        require_rank(b, "B", 2)
        squares = graph.add(SquaredDistances, a, b)
        return graph.add("Sqrt", squares) if self.metric == "euclidean" else squares
