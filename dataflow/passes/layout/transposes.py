"""Makes one Transpose of two, drops one that moves nothing, and lets Gemm absorb one."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import floats, is_standard
from nodes.node import Node
from nodes.registry import make
from nodes.tensor.movement import Transpose
from tensor_map.errors import ShapeError


def fuse(editor: Editor) -> None:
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
    for node in editor.nodes:
        if is_standard(node, "Gemm", "MatMul"):
            _absorb(editor, node)


def order_of(editor: Editor, node: Node) -> tuple[int, ...] | None:
    """The permutation of a valid Transpose whose rank is known."""
    spec = editor.tensor(node.inputs[0]) if type(node) is Transpose else None
    try:
        return node.order(spec.rank) if spec and isinstance(node, Transpose) else None
    except ShapeError:
        return None


def _absorb(editor: Editor, node: Node) -> None:
    specs = [floats(editor, name) for name in (*node.inputs[:2], *node.outputs)]
    turn = editor.producer(node.inputs[1])
    if turn is None or not all(spec and spec.rank == 2 for spec in specs):
        return
    if order_of(editor, turn) == (1, 0) and editor.only_reader(node.inputs[1]) is node:
        attributes = node.attributes | {"transB": not node.attributes.get("transB")}
        inputs = [node.inputs[0], turn.inputs[0], *node.inputs[2:]]
        if inputs[0] != node.inputs[1] and node.inputs[1] not in inputs[2:]:
            editor.replace([turn, node], make("Gemm", inputs, node.outputs, **attributes))
