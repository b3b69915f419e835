"""Lets a Conv add the zeros that a Pad gave it."""

from __future__ import annotations

from dataflow.passes.cleanup.empty_padding import widths_of
from dataflow.passes.matching import AnyValue, Match, Op
from dataflow.passes.patterns import constant_number
from dataflow.passes.rewriting import rewrites
from nodes.nn.convolution import Conv
from nodes.node import Node
from nodes.registry import make
from nodes.tensor.padding import Pad


@rewrites(Op("Conv", Op(Pad, AnyValue("x"), ..., name="padded"), ..., name="out"))
def fuse_padding(match: Match) -> Node:
    pad, conv = match.node("padded", Pad), match.node("out", Conv)
    filler = (
        constant_number(match.editor, pad.inputs[2]) if any(pad.inputs[2:3]) else pad.value or 0
    )
    match.require(pad.mode == "constant" and filler == 0, "it does not pad with zeros")
    widths = widths_of(match.editor, pad) or []
    added = [pair[side] for side in (0, 1) for pair in widths[2:]]
    is_spatial = not any(map(any, widths[:2])) and min(added, default=-1) >= 0
    match.require(is_spatial, "it does not just widen the spatial axes by constants")
    own = conv.pads or (0,) * len(added)
    is_explicit = type(conv) is Conv and conv.auto_pad in ("", "NOTSET") and len(own) == len(added)
    match.require(is_explicit, "the Conv chooses its own padding")
    attributes = conv.attributes | {"pads": tuple(map(sum, zip(own, added, strict=True)))}
    return make("Conv", [match.value("x"), *conv.inputs[1:]], conv.outputs, **attributes)
