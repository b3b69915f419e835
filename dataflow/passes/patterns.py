"""Questions that passes ask about nodes and values. `matching.py` declares shapes of nodes."""

from __future__ import annotations

from collections.abc import Collection

from dataflow.passes.editor import Editor
from nodes.node import Node
from nodes.reduction.reductions import Reduce
from tensor_map.dtypes import FLOAT32, FLOAT64
from tensor_map.errors import ShapeError
from tensor_map.sizes.specs import TensorSpec


def is_standard(node: Node | None, *op_types: str) -> bool:
    return node is not None and node.op_type in op_types and not node.domain


def made_by(editor: Editor, name: str, *op_types: str) -> Node | None:
    node = editor.producer(name)
    return node if is_standard(node, *op_types) else None


def read_by(editor: Editor, node: Node | None, *op_types: str) -> Node | None:
    """The only reader of the node's output, if it is one of these operators."""
    reader = None if node is None else editor.only_reader(node.outputs[0])
    return reader if is_standard(reader, *op_types) else None


def other_input(node: Node, name: str) -> str:
    return node.inputs[1] if node.inputs[0] == name else node.inputs[0]


def constant_number(editor: Editor, name: str) -> float | None:
    value = editor.constants.get(name)
    if value is None or value.size != 1 or value.dtype.kind not in "iuf":
        return None
    return float(value.item())


def scaling(editor: Editor, node: Node | None) -> tuple[str, float] | None:
    """What a Mul or Div scales by a constant, and the factor, if it does no more."""
    if node is None or not is_standard(node, "Mul", "Div"):
        return None
    for index in (1, 0) if node.op_type == "Mul" else (1,):
        number, name = constant_number(editor, node.inputs[index]), node.inputs[1 - index]
        if number and floats(editor, name) and same_spec(editor, name, node.outputs[0]):
            return name, number if node.op_type == "Mul" else 1 / number
    return None


def floats(editor: Editor, name: str) -> TensorSpec | None:
    """The value's spec, if it is a tensor of floats that no fusion would round differently."""
    spec = editor.tensor(name)
    return spec if spec is not None and spec.dtype in (FLOAT32, FLOAT64) else None


def same_spec(editor: Editor, first: str, second: str) -> bool:
    return editor.tensor(first) is not None and editor.tensor(first) == editor.tensor(second)


def kept_axes(editor: Editor, node: Node) -> tuple[int, ...]:
    """The axes that a reduction reduces and keeps, in order; none if they are not known."""
    x, *given = specs = [editor.tensor(name) for name in node.inputs]
    if not isinstance(node, Reduce) or not node.keepdims or x is None or not all(specs):
        return ()
    try:
        return tuple(node.reduced_axes(x.rank, *given) or ())
    except ShapeError:
        return ()


def is_private(editor: Editor, node: Node, inside: Collection[Node]) -> bool:
    """Whether only `inside` reads the node's outputs."""
    return all(
        not editor.is_output(name)
        and editor.reader_count(name) <= len(inside)
        and all(reader in inside for reader in editor.readers(name))
        for name in filter(None, node.outputs)
    )


def is_closed(editor: Editor, nodes: Collection[Node]) -> bool:
    """Whether nothing else reads any of the nodes but the last."""
    last = max(nodes, key=editor.place)
    return all(node is last or is_private(editor, node, nodes) for node in nodes)
