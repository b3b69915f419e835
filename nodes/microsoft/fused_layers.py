"""Products and convolutions that onnxruntime has joined with their neighbours.

They are taken apart, and our own passes join the parts again.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nodes.node import Node
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import require_least_rank, require_rank
from nodes.support.composite import Composite, Definition, Operand
from nodes.support.input_types import FLOATS, taking
from tensor_map.errors import ModelError, ShapeError
from tensor_map.sizes.specs import TensorSpec

#: The activations that may follow, each with the names of its parameters.
_ACTIVATIONS = {
    "Celu": ("alpha",),
    "Clip": ("min", "max"),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "ParametricSoftplus": ("alpha", "beta"),
    "Relu": (),
    "ScaledTanh": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}


@implements("FusedMatMul", "TransposeMatMul", domain=MICROSOFT_DOMAIN)
class FusedMatMul(Composite):
    """`transBatch` makes an operand's first axis its rows. `trans` then swaps the last two."""

    alpha: float = 1.0
    transA: bool = False
    transB: bool = False
    transBatchA: bool = False
    transBatchB: bool = False

    input_rules = taking(a=FLOATS, b="a")

    def define(self, graph: Definition, a: TensorSpec, b: TensorSpec) -> Operand:
        left = _transposed(graph, a, self.transBatchA, self.transA)
        right = _transposed(graph, b, self.transBatchB, self.transB)
        product = graph.add("MatMul", left, right)
        if self.alpha == 1:
            return product
        return graph.add("Mul", product, np.array(self.alpha, a.dtype))


class Activated(Composite):
    activation: str = ""

    def prepare(self) -> None:
        if self.activation and self.activation not in _ACTIVATIONS:
            raise ModelError(
                f"activation {self.activation!r} is not one of {', '.join(_ACTIVATIONS)}"
            )

    def activate(self, graph: Definition, x: str, parameters: Mapping[str, float | None]) -> str:
        if not self.activation:
            return x
        own = {name: parameters.get(name) for name in _ACTIVATIONS[self.activation]}
        return graph.add(self.activation, x, **own)


@implements("FusedGemm", domain=MICROSOFT_DOMAIN)
class FusedGemm(Activated):
    alpha: float = 1.0
    beta: float = 1.0
    transA: bool = False
    transB: bool = False
    activation_alpha: float | None = None
    activation_beta: float | None = None
    activation_gamma: float | None = None

    input_rules = taking(a=FLOATS, b="a", c="a")

    def define(
        self, graph: Definition, a: TensorSpec, b: TensorSpec, c: TensorSpec | None = None
    ) -> Operand:
        require_rank(a, "A", 2)
        product = graph.add("Gemm", a, b, c, **_without_activation(self))
        parameters = {
            "alpha": self.activation_alpha,
            "beta": self.activation_beta,
            "gamma": self.activation_gamma,
        }
        return self.activate(graph, product, parameters)


@implements("FusedConv", domain=MICROSOFT_DOMAIN)
class FusedConv(Activated):
    """activation(Conv(x, weights, bias) + residual)"""

    auto_pad: str = "NOTSET"
    dilations: tuple[int, ...] | None = None
    group: int = 1
    kernel_shape: tuple[int, ...] | None = None
    pads: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None
    activation_params: tuple[float, ...] = ()

    input_rules = taking(x=FLOATS, weights="x", bias="x", residual="x")

    def define(
        self,
        graph: Definition,
        x: TensorSpec,
        weights: TensorSpec,
        bias: TensorSpec | None = None,
        residual: TensorSpec | None = None,
    ) -> Operand:
        names = _ACTIVATIONS.get(self.activation, ())
        if len(self.activation_params) < len(names):
            raise ShapeError(f"activation_params must hold its {' and '.join(names)}")
        y = graph.add("Conv", x, weights, bias, **_without_activation(self))
        if residual is not None:
            y = graph.add("Add", y, residual)
        return self.activate(graph, y, dict(zip(names, self.activation_params, strict=False)))


def _without_activation(node: Node) -> dict[str, Any]:
    return {
        name: value for name, value in node.attributes.items() if not name.startswith("activation")
    }


def _transposed(graph: Definition, x: TensorSpec, moves_batch: bool, swaps: bool) -> Operand:
    order = list(range(x.rank))
    if moves_batch:
        require_least_rank(x, "an operand whose batch is transposed", 3)
        order = [*order[1:-1], 0, order[-1]]
    if swaps:
        order[-2:] = reversed(order[-2:])
    return x if order == sorted(order) else graph.add("Transpose", x, perm=order)
