"""Skips a Dropout that is not training and whose mask nothing reads."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from nodes.registry import make
from nodes.tensor.randomness import Dropout


def skip_dropout(editor: Editor) -> None:
    for node in editor.each(Dropout):
        name = node.inputs[2] if len(node.inputs) > 2 else ""
        mode = editor.tensor(name)
        may_train = node.may_train(mode) or (name and mode is None)
        if not may_train and node.outputs[0] and not any(map(editor.is_used, node.outputs[1:])):
            editor.replace([node], make("Identity", node.inputs[:1], node.outputs[:1]))
