"""Skips a Pad that adds nothing, and lets a Conv add the zeros that a Pad gave it."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import read_by, scalar
from nodes.nn.convolution import Conv
from nodes.registry import make
from nodes.tensor.padding import Pad
from tensor_map.errors import ShapeError


def fuse(editor: Editor) -> None:
    for name in [node.outputs[0] for node in editor.each(Pad)]:
        pad = editor.producer(name)
        if not isinstance(pad, Pad) or (widths := _widths(editor, pad)) is None:
            continue
        if not any(map(any, widths)):
            editor.redirect(name, pad.inputs[0])
            continue
        conv = read_by(editor, pad, "Conv")
        if type(conv) is not Conv or name in conv.inputs[1:] or not _adds_zeros(editor, pad):
            continue
        added = [pair[side] for side in (0, 1) for pair in widths[2:]]
        own = conv.pads or (0,) * len(added)
        is_spatial = not any(map(any, widths[:2])) and min(added, default=-1) >= 0
        if is_spatial and conv.auto_pad in ("", "NOTSET") and len(own) == len(added):
            pads = tuple(map(sum, zip(own, added, strict=True)))
            inputs = [pad.inputs[0], *conv.inputs[1:]]
            attributes = conv.attributes | {"pads": pads}
            editor.replace([pad, conv], make("Conv", inputs, conv.outputs, **attributes))


def _widths(editor: Editor, pad: Pad) -> list[tuple[int, int]] | None:
    x, pads, _, axes = map(editor.tensor, (*pad.inputs, "", "", "")[:4])
    if x is None or not all(name in editor.constants for name in filter(None, pad.inputs[1:])):
        return None
    try:
        return pad.widths(x.rank, pads, axes)
    except ShapeError:
        return None


def _adds_zeros(editor: Editor, pad: Pad) -> bool:
    value = scalar(editor, pad.inputs[2]) if any(pad.inputs[2:3]) else pad.value or 0
    return pad.mode == "constant" and value == 0
