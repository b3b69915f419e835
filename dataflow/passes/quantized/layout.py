"""Removes Transposes that the channels-last pass leaves on codes."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import made_by
from nodes.fused.channels_last import channels_first, channels_last
from nodes.fused.quantized import ChannelsLastCodes
from nodes.node import Node
from nodes.quantized.linear import DynamicQuantizeLinear

_FEW_CHANNELS = 4  # which the copy that pads an image can also interleave


def skip_transposes_of_codes(editor: Editor) -> None:
    for node in editor.each(DynamicQuantizeLinear):
        _quantize_channels_last(editor, node)
    for reader in editor.each(ChannelsLastCodes):
        x, turn = editor.tensor(reader.inputs[0]), made_by(editor, reader.inputs[0], "Transpose")
        has_few = x is not None and x.shape[-1] in range(1, _FEW_CHANNELS + 1)
        if x and turn and has_few and _order(turn) == channels_last(range(x.rank)):
            inputs = (turn.inputs[0], *reader.inputs[1:])
            editor.replace([reader], reader.copy(inputs=inputs, reads_planes=True))


def _quantize_channels_last(editor: Editor, node: DynamicQuantizeLinear) -> None:
    """Its scale does not depend on the order of elements, so the Transposes around it cancel."""
    turn, codes = made_by(editor, node.inputs[0], "Transpose"), node.outputs[0]
    spec, back = editor.tensor(codes), editor.only_reader(codes)
    if turn is None or back is None or spec is None or spec.rank < 3:
        return
    axes = range(spec.rank)
    if _order(turn) == channels_first(axes) and _order(back) == channels_last(axes):
        moved = node.copy(inputs=turn.inputs, outputs=(back.outputs[0], *node.outputs[1:]))
        editor.replace([node, back], moved, at=node)


def _order(node: Node) -> tuple[int, ...] | None:
    return node.attributes.get("perm") if node.op_type == "Transpose" else None
