"""A MatMul by a matrix, or a Gemm without C, followed by adding one row."""

from __future__ import annotations

from dataflow.passes.matching import AnyValue, Match, Op
from dataflow.passes.patterns import floats
from dataflow.passes.rewriting import rewrites
from nodes.fused.dense import Dense
from nodes.node import Node
from nodes.registry import make

operands = AnyValue(), AnyValue("weights", where=floats)
product = (Op("MatMul", *operands) | Op("Gemm", *operands)).named("product")


@rewrites(product + AnyValue("bias"))
def fuse_bias(match: Match) -> Node:
    bias, node = match.spec("bias"), match.node("product")
    match.require(match.spec("weights").rank == 2, "the weights are not a matrix")
    is_row = bias.shape[-1:] == (bias.size,) == match.spec("product").shape[-1:]
    match.require(is_row, "the bias is not one row")
    is_constant = match.value("bias") in match.editor.constants
    is_vector = bias.rank == 1 and bias.is_concrete
    match.require(is_constant or is_vector, "the row is a residual, which an epilogue adds")
    match.require_output_like("product")
    inputs = [*node.inputs, match.value("bias")]
    if node.op_type == "Gemm":
        return make("Gemm", inputs, [match.output], **(node.attributes | {"beta": 1.0}))
    return Dense("Dense", inputs, [match.output])
