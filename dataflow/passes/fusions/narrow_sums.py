"""A sum or mean of bytes or flags that were cast to floats for it, as of an image or a mask."""

from __future__ import annotations

from dataflow.passes.matching import AnyValue, Match, Op
from dataflow.passes.rewriting import rewrites
from nodes.fused.members import NarrowSum
from nodes.node import Node
from tensor_map.dtypes import BOOL, FLOAT32, INT8, UINT8

cast = Op("Cast", AnyValue("x"), name="cast")


@rewrites((Op("ReduceSum", cast, ...) | Op("ReduceMean", cast, ...)).named("total"))
def fuse_narrow_sums(match: Match) -> Node:
    match.require(match.spec("x").dtype in (BOOL, INT8, UINT8), "its elements are not bytes")
    match.require(match.spec("cast").dtype == FLOAT32, "they are not cast to float32")
    axes = match.node("total").inputs[1:]
    match.require(all(name in match.editor.constants for name in axes), "its axes are computed")
    return NarrowSum("NarrowSum", [match.node("cast"), match.node("total")])
