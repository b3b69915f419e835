"""Softmax or LogSoftmax, spelled out: x - max(x), its exponential, and their sum on that axis."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import is_closed, is_standard, made_by, read_by
from nodes.node import Node
from nodes.reduction.reductions import Reduce
from nodes.registry import make
from tensor_map.errors import ShapeError


def fuse(editor: Editor) -> None:
    for total in editor.each(Reduce, "ReduceSum"):
        power = made_by(editor, total.inputs[0], "Exp")
        shift = power and made_by(editor, power.inputs[0], "Sub")
        peak = shift and made_by(editor, shift.inputs[1], "ReduceMax")
        if not (power and shift and isinstance(peak, Reduce)) or peak.inputs[0] != shift.inputs[0]:
            continue
        axis, ending = _only_axis(editor, total), _ending(editor, shift, power, total)
        members = [peak, shift, power, total, *ending]
        if ending and axis is not None and axis == _only_axis(editor, peak):
            op_type = "Softmax" if ending[-1].op_type == "Div" else "LogSoftmax"
            if is_closed(editor, members):
                fused = make(op_type, peak.inputs[:1], ending[-1].outputs, axis=axis)
                editor.replace(members, fused)


def _only_axis(editor: Editor, node: Reduce) -> int | None:
    """The one axis that the node reduces and keeps."""
    x, *given = specs = [editor.tensor(name) for name in node.inputs]
    if x is None or not all(specs) or not node.keepdims:
        return None
    try:
        axes = node.reduced_axes(x.rank, *given) or ()
    except ShapeError:
        return None
    return axes[0] if len(axes) == 1 else None


def _ending(editor: Editor, shift: Node, power: Node, total: Node) -> list[Node]:
    """The nodes that divide by the sum, or subtract its logarithm."""
    first = read_by(editor, total, "Div", "Log")
    if first and first.inputs == (power.outputs[0], total.outputs[0]):
        return [first]
    second = read_by(editor, first, "Sub") if is_standard(first, "Log") else None
    if first and second and second.inputs == (shift.outputs[0], first.outputs[0]):
        return [first, second]
    return []
