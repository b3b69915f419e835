"""Rotary position embeddings, as transformers writes them and as the standard defines them."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.layout.transposes import order_of
from dataflow.passes.matching import AnyValue, Match, MismatchError, Op
from dataflow.passes.patterns import floats
from dataflow.passes.rewriting import rewrites
from nodes.fused.attention import FusedRotary
from nodes.node import Node
from nodes.tensor.movement import Concat, Slice, Split
from tensor_map.sizes.dimensions import is_number
from tensor_map.sizes.specs import TensorSpec

_x, _cos, _sin = AnyValue("x"), AnyValue("cos"), AnyValue("sin")
_low, _high = AnyValue("low"), AnyValue("high")


@rewrites(_x * _cos + Op("Concat", Op("Neg", _high), _low, name="joined") * _sin)
def fuse_rotated_halves(match: Match) -> Node:
    """`x * cos + rotate_half(x) * sin`."""
    return _fused(match, match.value("x"), tables_like="x")


@rewrites(Op("Concat", _low * _cos - _high * _sin, _high * _cos + _low * _sin, name="joined"))
def fuse_turned_pairs(match: Match) -> Node:
    """The body of the standard RotaryEmbedding, which has an angle for each pair."""
    return _fused(match, "".join(match.node("low").inputs[:1]), tables_like="low")


@rewrites(Op("Concat", Op(FusedRotary, _x, _cos, _sin, name="turned"), AnyValue("rest")))
def skip_empty_rest(match: Match) -> Node:
    """That body sets aside the features that do not turn, even if there are none."""
    whole, turned = match.node("x", Split).inputs[0], match.node("turned")
    match.require_output_like("turned")
    match.require(match.editor.tensor(whole) == match.spec("x"), "some features do not turn")
    return turned.copy(inputs=(whole, *turned.inputs[1:]), outputs=(match.output,), originals=())


@rewrites(Op(FusedRotary, Op("Transpose", _x, name="transposed"), _cos, _sin))
def take_in_transposes(match: Match) -> Node:
    """The kernel reads its rows in any order."""
    order = order_of(match.editor, match.node("transposed")) or ()
    match.require(order[-1:] == (match.spec("x").rank - 1,), "the last axis moves")
    match.require("perm" not in match.root.attributes, "it transposes already")
    return match.root.copy(
        inputs=tuple(match.value(name) for name in ("x", "cos", "sin")), perm=order, originals=()
    )


def _fused(match: Match, whole: str, tables_like: str) -> Node:
    x = floats(match.editor, whole)
    if x is None or not 1 <= x.rank <= 4 or not is_number(x.shape[-1]):
        raise MismatchError("what turns is not floats with a fixed last axis")
    match.require(match.editor.tensor(match.output) == x, "the tables change the shape")
    match.require(match.node("joined", Concat).axis in (-1, x.rank - 1), "another axis is joined")
    halves = [_half_of(match.editor, match.value(name), whole, x) for name in ("low", "high")]
    match.require(halves == [0, 1], "low and high are not the halves of one value")
    widths = {match.spec(name).shape[-1:] for name in ("cos", "sin", tables_like)}
    match.require(len(widths) == 1, f"the tables are narrower than {tables_like}")
    inputs = [whole, match.value("cos"), match.value("sin")]
    return FusedRotary("FusedRotary", inputs, [match.output])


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
