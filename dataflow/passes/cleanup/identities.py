"""Skips a Cast, Expand, Identity or Reshape whose output has its input's dtype and shape."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import is_standard, same_spec


def skip_identities(editor: Editor) -> None:
    for name in [node.outputs[0] for node in editor.nodes if node.outputs][::-1]:
        node = editor.producer(name)
        if node is not None and is_standard(node, "Cast", "Expand", "Identity", "Reshape"):
            source = node.inputs[0]
            # Moving many readers up a long chain, a link at a time, would take quadratic time.
            if same_spec(editor, source, name) and editor.reader_count(name) <= 16:
                editor.redirect(name, source)
