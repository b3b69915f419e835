"""A Gemm between a Reshape to rows and a Reshape back, as GPT-2's layers are written.

Without the reshapes, the nodes that follow can join the product.
"""

from __future__ import annotations

from dataflow.passes.matching import AnyConstant, AnyValue, Match, Op
from dataflow.passes.patterns import floats
from dataflow.passes.rewriting import rewrites
from nodes.fused.dense import Dense
from nodes.linalg.products import Gemm
from nodes.node import Node
from nodes.registry import make

operands = Op("Reshape", AnyValue("x", where=floats), ..., kept=True), AnyConstant("weights")
product = (Op("Gemm", *operands, AnyConstant("bias")) | Op("Gemm", *operands)).named("product")


@rewrites(Op("Reshape", product, ..., name="out"))
def fuse_flattened_products(match: Match) -> Node:
    gemm, weights = match.node("product", Gemm), match.constant("weights")
    is_plain = not gemm.transA and not gemm.transB and gemm.alpha == gemm.beta == 1
    match.require(is_plain, "the Gemm transposes or scales")
    x, out = match.spec("x").shape, match.spec("out").shape
    fits = weights.ndim == 2 and weights.shape == (*x[-1:], *out[-1:]) and x[:-1] == out[:-1]
    match.require(fits and weights.size, "the reshapes do more than join and part the rows")
    inputs = [match.value("x"), match.value("weights")]
    if not match.has("bias"):
        return make("MatMul", inputs, [match.output])
    match.require(match.constant("bias").shape == weights.shape[1:], "the bias is not one row")
    return Dense("Dense", [*inputs, match.value("bias")], [match.output])
