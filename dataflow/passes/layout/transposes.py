"""Makes one Transpose of two, drops one that moves nothing, and lets a product absorb one."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.matching import AnyValue, Match, Op
from dataflow.passes.patterns import floats
from dataflow.passes.rewriting import rewrites
from nodes.fused.dense import TransposedProduct
from nodes.node import Node
from nodes.registry import make
from nodes.tensor.movement import Transpose
from tensor_map.errors import ShapeError


def fuse_transposes(editor: Editor) -> None:
    for name in [node.outputs[0] for node in editor.each(Transpose)]:
        node = editor.producer(name)
        if node is None or (order := order_of(editor, node)) is None:
            continue
        source, old = node.inputs[0], [node]
        earlier = editor.producer(source)
        if earlier is not None and (first := order_of(editor, earlier)) is not None:
            order = tuple(first[axis] for axis in order)
            old += [earlier] if editor.only_reader(source) is node else []
            source = earlier.inputs[0]
        if list(order) == sorted(order):
            editor.replace(old, make("Identity", [source], [name]))
            editor.redirect(name, source)
        elif source != node.inputs[0]:
            editor.replace(old, make("Transpose", [source], [name], perm=order))


def order_of(editor: Editor, node: Node) -> tuple[int, ...] | None:
    """The permutation of a valid Transpose whose rank is known."""
    spec = editor.tensor(node.inputs[0]) if type(node) is Transpose else None
    try:
        return node.order(spec.rank) if spec and isinstance(node, Transpose) else None
    except ShapeError:
        return None


_operands = AnyValue("x"), Op("Transpose", AnyValue("weights"), name="turned"), ...


@rewrites(Op("Gemm", *_operands) | Op("MatMul", *_operands))
def fuse_transposed_weights(match: Match) -> Node:
    editor, node = match.editor, match.root
    specs = [floats(editor, name) for name in (*node.inputs[:2], match.output)]
    match.require(all(spec and spec.rank == 2 for spec in specs), "they are not float matrices")
    match.require(order_of(editor, match.node("turned")) == (1, 0), "the Transpose moves nothing")
    attributes = node.attributes | {"transB": not node.attributes.get("transB")}
    inputs = [node.inputs[0], match.value("weights"), *node.inputs[2:]]
    return make("Gemm", inputs, node.outputs, **attributes)


@rewrites(Op("MatMul", *_operands[:2]))
def fuse_transposed_factors(match: Match) -> Node:
    """For a batch of them. It comes after the passes that look for such a product."""
    turned, made = match.node("turned"), floats(match.editor, match.output)
    order = order_of(match.editor, turned) or ()
    *batch, down, across = range(max(len(order), 3))
    match.require(order == (*batch, across, down), "it does not swap the last two of several axes")
    match.require(made is not None, "they are not floats")
    match.require(match.root.inputs[0] != turned.outputs[0], "both factors are the transpose")
    return TransposedProduct([turned, match.root])
