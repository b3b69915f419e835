"""Says plainly what exporters spell with reshapes: repeating heads, and transposing each head."""

from __future__ import annotations

from dataflow.passes.layout.transposes import order_of
from dataflow.passes.matching import AnyValue, Match, Op
from dataflow.passes.rewriting import rewrites
from nodes.fused.attention import RepeatHeads
from nodes.nn.attention import Attention
from nodes.node import Node
from nodes.registry import make
from tensor_map.sizes.dimensions import is_number

_x = AnyValue("x")
_widened = Op("Unsqueeze", _x, ..., name="widened") | Op("Reshape", _x, ..., name="widened")


@rewrites(Op("Reshape", Op("Expand", _widened, ..., name="expanded"), ..., name="out"))
def fuse_repeats(match: Match) -> Node:
    """`repeat_kv` of a model with grouped heads."""
    x, widened, expanded, out = (match.spec(n).shape for n in ("x", "widened", "expanded", "out"))
    match.require(len(x) == 4 and len(expanded) == 5, "x is not [item, head, position, feature]")
    batch, heads, length, features = x
    count = expanded[2]
    match.require(
        is_number(count)
        and count > 0
        and widened == (batch, heads, 1, length, features)
        and expanded == (batch, heads, count, length, features)
        and out == (batch, heads * count, length, features),
        "it does not repeat each head a fixed number of times",
    )
    return RepeatHeads("RepeatHeads", [match.value("x")], [match.output], {"count": count})


_keys = Op(RepeatHeads, AnyValue("keys"), name="repeated keys")
_values = Op(RepeatHeads, AnyValue("values"), name="repeated values")


@rewrites(Op(Attention, AnyValue("queries"), _keys, _values, ...))
def skip_repeats(match: Match) -> Node:
    """The Attention operator shares heads by itself."""
    node, shared = match.root, match.spec("keys").shape[1]
    match.require(not any((*node.inputs[4:6], *node.outputs[1:3])), "it caches the repeated heads")
    match.require(match.spec("values").shape[1] == shared, "keys and values repeat differently")
    inputs = (node.inputs[0], match.value("keys"), match.value("values"), *node.inputs[3:])
    return node.copy(inputs=inputs, kv_num_heads=None, originals=())


_flat = Op("Reshape", _x, ..., name="flat")


@rewrites(Op("Reshape", Op("Transpose", _flat, name="turned"), ..., name="out"))
def fuse_head_transposes(match: Match) -> Node:
    """Torch's dynamo exporter merges items with heads to transpose the keys, then parts them."""
    x, flat, out = (match.spec(name).shape for name in ("x", "flat", "out"))
    order = order_of(match.editor, match.node("turned"))
    match.require(
        len(x) == 4 and order == (0, 2, 1) and flat[1:] == x[2:] and out == (*x[:2], x[3], x[2]),
        "it does not swap the last two of four axes",
    )
    return make("Transpose", [match.value("x")], [match.output], perm=(0, 1, 3, 2))
