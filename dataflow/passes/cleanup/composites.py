"""Replaces each operator that is defined as a graph of others by that graph's nodes."""

from __future__ import annotations

from dataflow.passes.cleanup.inlining import inline_subgraphs
from dataflow.passes.editor import Editor
from nodes.support.composite import Composite


def expand_composites(editor: Editor) -> bool:
    """It runs first, so that every other pass meets the parts. A part may be composite too."""
    changed = False
    while any(editor.each(Composite)) and inline_subgraphs(editor):
        editor.determine_specs()
        changed = True
    return changed
