"""Skips a Pad that adds nothing."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from nodes.tensor.padding import Pad
from tensor_map.errors import ShapeError


def skip_empty_padding(editor: Editor) -> None:
    for pad in reversed(list(editor.each(Pad))):  # skipping one replaces the nodes that read it
        widths = widths_of(editor, pad)
        if widths is not None and not any(map(any, widths)):
            editor.redirect(pad.outputs[0], pad.inputs[0])


def widths_of(editor: Editor, pad: Pad) -> list[tuple[int, int]] | None:
    """What is added before and after each axis, if that is constant and valid."""
    x, pads, _, axes = map(editor.tensor, (*pad.inputs, "", "", "")[:4])
    if x is None or not all(name in editor.constants for name in filter(None, pad.inputs[1:])):
        return None
    try:
        return pad.widths(x.rank, pads, axes)
    except ShapeError:
        return None
