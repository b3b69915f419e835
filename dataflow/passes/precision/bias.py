"""A product with narrow weights, followed by adding a constant row."""

from __future__ import annotations

from dataflow.passes.matching import AnyConstant, AnyValue, Match, Op
from dataflow.passes.rewriting import rewrites
from nodes.fused.narrow_product import NarrowProduct
from nodes.microsoft.block_products import MatMulNBits
from nodes.node import Node

_BIAS_POSITIONS: dict[type[Node], int] = {NarrowProduct: 2, MatMulNBits: 5}

product = (Op(NarrowProduct, AnyValue(), ...) | Op(MatMulNBits, AnyValue(), ...)).named("product")


@rewrites(product + AnyConstant("bias"))
def fuse_bias_of_narrow_product(match: Match) -> Node:
    node = match.node("product")
    omitted = _BIAS_POSITIONS[type(node)] - len(node.inputs)
    match.require(omitted >= 0, "it already has a bias")
    is_row = match.constant("bias").shape == match.spec("product").shape[-1:]
    match.require(is_row, "the bias is not one row")
    inputs = (*node.inputs, *[""] * omitted, match.value("bias"))
    return node.copy(inputs=inputs, outputs=(match.output,), originals=())
