"""Writes an Einsum that is a batch of matrix products as MatMul between transposes.

Only where a Softmax is near: the attention pass then takes in all of them.
"""

from __future__ import annotations

from dataflow.passes.builder import NodeBuilder
from dataflow.passes.editor import Editor
from dataflow.passes.patterns import floats, made_by
from nodes.linalg.einsum import Einsum
from nodes.node import Node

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
    new = NodeBuilder(editor, node.outputs[0])

    def turned(source: str, labels: str, wanted: str) -> str:
        if labels == wanted:
            return source
        return new.make("Transpose", source, perm=tuple(map(labels.index, wanted)))

    a = turned(node.inputs[0], left, batch + row + summed)
    b = turned(node.inputs[1], right, batch + summed + column)
    turned(new.make("MatMul", a, b), batch + row + column, result)
    editor.replace([node], *new.ending_in(node.outputs[0]))
