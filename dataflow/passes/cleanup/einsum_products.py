"""Writes an Einsum that is a batch of matrix products as MatMul between transposes.

Only where a Softmax is near: the attention pass then takes in all of them.
"""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import floats, made_by
from nodes.linalg.einsum import Einsum
from nodes.node import Node
from nodes.registry import make

_MOST_MASKING_NODES = 6


def spell_out_einsum_products(editor: Editor) -> None:
    for node in editor.each(Einsum):
        if made_by(editor, node.inputs[0], "Softmax") or _leads_to_softmax(editor, node):
            _rewrite(editor, node)


def _leads_to_softmax(editor: Editor, node: Node) -> bool:
    for _ in range(_MOST_MASKING_NODES + 1):
        reader = editor.only_reader(node.outputs[0])
        if reader is None or not reader.outputs:
            return False
        if reader.op_type == "Softmax":
            return True
        node = reader
    return False


def _rewrite(editor: Editor, node: Einsum) -> None:
    specs = [spec for name in (*node.inputs, *node.outputs) if (spec := floats(editor, name))]
    if len(node.inputs) != 2 or len(specs) != 3:
        return
    (left, right), result = node.labels([spec.rank for spec in specs[:2]])
    batch = "".join(one for one in result if one in left and one in right)
    row, column = ("".join(set(result) - set(other)) for other in (right, left))
    summed = "".join(set(left) & set(right) - set(result))
    pairs = list(zip(left + right, specs[0].shape + specs[1].shape, strict=True))
    sizes = dict(pairs)
    if not (
        len(row) == len(column) == len(summed) == 1
        and len(left) == len(right) == len(batch) + 2
        and all(sizes[label] == size for label, size in pairs)
    ):
        return
    nodes: list[Node] = []

    def new_value(labels: str) -> str:
        name = editor.new_name(f"{node.outputs[0]}.{labels}")
        editor.specs[name] = specs[2].with_shape([sizes[label] for label in labels])
        return name

    def turn(source: str, labels: str, wanted: str, target: str = "") -> str:
        if labels == wanted:
            return source
        target = target or new_value(wanted)
        nodes.append(make("Transpose", [source], [target], perm=tuple(map(labels.index, wanted))))
        return target

    a = turn(node.inputs[0], left, batch + row + summed)
    b = turn(node.inputs[1], right, batch + summed + column)
    made = batch + row + column
    product = node.outputs[0] if made == result else new_value(made)
    nodes.append(make("MatMul", [a, b], [product]))
    turn(product, made, result, node.outputs[0])
    editor.replace([node], *nodes)
