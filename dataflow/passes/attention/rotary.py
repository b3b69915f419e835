"""Rotary position embeddings as transformers writes them: `x * cos + rotate_half(x) * sin`."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.layout.transposes import order_of
from dataflow.passes.matching import Match, Op, Value
from dataflow.passes.patterns import floats
from dataflow.passes.rewriting import rewrites
from nodes.fused.attention import FusedRotary
from nodes.node import Node
from nodes.tensor.movement import Concat, Slice, Split
from tensor_map.dimensions import is_number
from tensor_map.specs import TensorSpec

_x, _cos, _sin = Value("x", where=floats), Value("cos"), Value("sin")
_turned = Op("Concat", Op("Neg", Value("high")), Value("low"), name="turned")


@rewrites(_x * _cos + _turned * _sin)
def fuse(match: Match) -> Node:
    x = match.spec("x")
    match.require_output_like("x")
    match.require(1 <= x.rank <= 4 and is_number(x.shape[-1]), "x has no fixed last axis")
    match.require(match.node("turned", Concat).axis in (-1, x.rank - 1), "another axis is joined")
    halves = [_half_of(match.editor, match.value(n), match.value("x"), x) for n in ("low", "high")]
    match.require(halves == [0, 1], "low and high are not the halves of x")
    for table in ("cos", "sin"):
        match.require(match.spec(table).shape[-1:] == x.shape[-1:], f"{table} is narrower than x")
    return FusedRotary("FusedRotary", [match.value(n) for n in ("x", "cos", "sin")], [match.output])


@rewrites(Op(FusedRotary, Op("Transpose", _x, name="transposed"), _cos, _sin))
def take_in_transposes(match: Match) -> Node:
    """The kernel reads its rows in any order."""
    order = order_of(match.editor, match.node("transposed")) or ()
    match.require(order[-1:] == (match.spec("x").rank - 1,), "the last axis moves")
    match.require("perm" not in match.root.attributes, "it transposes already")
    return match.root.copy(
        inputs=tuple(match.value(name) for name in ("x", "cos", "sin")), perm=order, originals=()
    )


def _half_of(editor: Editor, name: str, whole_name: str, whole: TensorSpec) -> int | None:
    """0 or 1, if the value is that half of the whole's last axis."""
    node, half = editor.producer(name), whole.shape[-1] // 2
    if node is None or node.inputs[:1] != (whole_name,) or 2 * half != whole.shape[-1]:
        return None
    if editor.tensor(name) != whole.with_shape((*whole.shape[:-1], half)):
        return None
    if isinstance(node, Split) and len(node.outputs) == 2:
        return node.outputs.index(name)
    if not isinstance(node, Slice):
        return None
    ranges = node.ranges(whole.shape, *map(editor.tensor, node.inputs[1:]))
    if ranges is None or any(step != 1 for _, _, step in ranges):
        return None
    return {0: 0, half: 1}.get(ranges[-1][0])
