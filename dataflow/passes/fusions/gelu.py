"""x * (1 + erf(x / sqrt(2))) * 0.5, or its tanh approximation, the factors in any order."""

from __future__ import annotations

import math

from dataflow.passes.matching import AnyValue, Match, Op, scaled, squared
from dataflow.passes.patterns import floats
from dataflow.passes.rewriting import rewrites
from nodes.node import Node
from nodes.registry import make
from tensor_map.dtypes import FLOAT32

x = AnyValue("x", where=floats)
cubic = x + scaled(Op("Pow", x, 3) | x * squared(x), 0.044715)
erf = Op("Erf", scaled(x, math.sqrt(0.5)))
tanh = Op("Tanh", scaled(cubic, math.sqrt(2 / math.pi)), name="tanh")
gate = (erf | tanh) + 1


@rewrites(gate * scaled(x, 0.5) | scaled(gate * x, 0.5) | scaled(gate, 0.5) * x)
def fuse_gelu(match: Match) -> Node:
    match.require_output_like("x")
    if match.has("tanh"):
        match.require(match.spec("x").dtype == FLOAT32, "its kernel is for float32 alone")
    form = "tanh" if match.has("tanh") else "none"
    return make("Gelu", [match.value("x")], [match.output], approximate=form)
