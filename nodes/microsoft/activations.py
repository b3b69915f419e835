"""The forms of GELU."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.composite import Composite, Definition, Operand
from nodes.support.input_types import FLOATS, taking
from tensor_map.sizes.specs import TensorSpec


@implements("Gelu", "BiasGelu", domain=MICROSOFT_DOMAIN)
class BiasGelu(Composite):
    approximate: ClassVar[str] = "none"

    input_rules = taking(x=FLOATS, bias="x")

    def define(self, graph: Definition, x: TensorSpec, bias: TensorSpec | None = None) -> Operand:
        total = x if bias is None else graph.add("Add", x, bias)
        return graph.add("Gelu", total, approximate=self.approximate)


@implements("FastGelu", domain=MICROSOFT_DOMAIN)
class FastGelu(BiasGelu):
    approximate: ClassVar[str] = "tanh"


@implements("QuickGelu", domain=MICROSOFT_DOMAIN)
class QuickGelu(Composite):
    alpha: float = 1.702

    input_rules = taking(x=FLOATS)

    def define(self, graph: Definition, x: TensorSpec) -> Operand:
        scaled = x if self.alpha == 1 else graph.add("Mul", x, np.array(self.alpha, x.dtype))
        return graph.add("Mul", x, graph.add("Sigmoid", scaled))
