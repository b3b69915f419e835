"""Removes the nodes on which no output depends."""

from __future__ import annotations

from dataflow.passes.editor import Editor


def remove_dead_nodes(editor: Editor) -> None:
    for node in reversed(editor.nodes):
        if not any(map(editor.is_used, node.outputs)):
            editor.remove(node)
