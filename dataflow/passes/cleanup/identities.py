"""Skips a node that only moves elements, where its output has its input's dtype and shape."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import is_standard, same_spec
from nodes.node import Node

_MOVERS = ("Cast", "Expand", "Identity", "Reshape", "Slice")
_MOST_READERS = 16  # moving many up a long chain, a link at a time, would take quadratic time


def skip_identities(editor: Editor) -> None:
    for node in reversed(list(editor.each(Node, *_MOVERS))):  # skipping one replaces its readers
        if not is_standard(node, *_MOVERS) or not node.outputs:
            continue
        source, name = node.inputs[0], node.outputs[0]
        is_same = same_spec(editor, source, name) and not _may_reverse(editor, node)
        if is_same and editor.reader_count(name) <= _MOST_READERS:
            editor.redirect(name, source)


def _may_reverse(editor: Editor, node: Node) -> bool:
    if node.op_type != "Slice" or len(node.inputs) < 5:
        return False
    steps = editor.constants.get(node.inputs[4])
    return steps is None or bool((steps < 0).any())
