"""Merges nodes that compute the same thing from the same values, and small equal constants."""

from __future__ import annotations

from collections.abc import Hashable

from dataflow.graph.shapes import can_fold
from dataflow.passes.editor import Editor
from nodes.node import Node
from nodes.tensor.generators import Sizes

_SMALL = 8  # elements


def merge_duplicates(editor: Editor) -> None:
    first_names: dict[Hashable, str] = {}
    same: dict[str, str] = {}
    for name, value in editor.constants.items():
        if value.size <= _SMALL and value.dtype.kind in "biuf":
            same[name] = first_names.setdefault((value.dtype, value.shape, value.tobytes()), name)
    for node in editor.nodes:
        inputs = tuple([same.get(name, name) for name in node.inputs])
        if inputs != node.inputs:
            editor.rewire(node, inputs)
        key = _meaning(node) if len(node.outputs) == 1 and node.outputs[0] else None
        if key is not None:
            same[node.outputs[0]] = first_names.setdefault((key, inputs), node.outputs[0])


def _meaning(node: Node) -> tuple[object, ...] | None:
    if isinstance(node, Sizes):
        return node.spec, node.spec.sizes()
    attributes = node.attributes
    plain = all(isinstance(value, int | float | str | tuple) for value in attributes.values())
    if node.domain or not can_fold(node) or not plain:
        return None
    return type(node), node.op_type, node.opset, repr(sorted(attributes.items()))
