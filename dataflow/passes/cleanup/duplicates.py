"""Merges nodes that compute the same thing from the same values, and small equal constants."""

from __future__ import annotations

from collections.abc import Hashable

from dataflow.passes.editor import Editor
from dataflow.passes.meaning import content_of, is_small, meaning_of
from nodes.node import Node
from nodes.tensor.generators import Sizes


def merge_duplicates(editor: Editor) -> None:
    first_names: dict[Hashable, str] = {}
    same: dict[str, str] = {}
    for name, value in editor.constants.items():
        if editor.reader_count(name) and is_small(value):
            same[name] = first_names.setdefault(content_of(value), name)
    for node in editor.nodes:
        inputs = tuple([same.get(name, name) for name in node.inputs])
        if (meaning := _meaning(node)) is not None:
            same[node.outputs[0]] = first_names.setdefault((meaning, inputs), node.outputs[0])
        if inputs != node.inputs:
            editor.rewire(node, inputs)


def _meaning(node: Node) -> tuple[object, ...] | None:
    if isinstance(node, Sizes):
        return node.spec, node.spec.sizes()
    return meaning_of(node) if len(node.outputs) == 1 and not node.domain else None
