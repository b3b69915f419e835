"""x * (1 + erf(x / sqrt(2))) * 0.5, with its three factors in any order."""

from __future__ import annotations

import math

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import (
    is_closed,
    other_input,
    read_by,
    same_spec,
    scalar,
    scaling,
)
from nodes.activations import Erf
from nodes.node import Node
from nodes.registry import make

ORDER = 21


def fuse(editor: Editor) -> None:
    for erf in editor.each(Erf):
        inner, shift = editor.producer(erf.inputs[0]), read_by(editor, erf, "Add")
        scaled = scaling(editor, inner)
        if inner is None or scaled is None or shift is None:
            continue
        x, factor = scaled
        is_gate = scalar(editor, other_input(shift, erf.outputs[0])) == 1
        products = _products(editor, x, shift)
        if is_gate and products and math.isclose(factor, math.sqrt(0.5), rel_tol=2e-7):
            members, outputs = [inner, erf, shift, *products], products[-1].outputs
            if same_spec(editor, x, outputs[0]) and is_closed(editor, members):
                editor.replace(members, make("Gelu", [x], outputs))


def _products(editor: Editor, x: str, gate: Node) -> list[Node]:
    """The two nodes that multiply the gate by x and by a half."""
    first = read_by(editor, gate, "Mul", "Div")
    if first is None:
        return []
    second, made = read_by(editor, first, "Mul", "Div"), first.outputs[0]

    def multiplies(node: Node, *names: str) -> bool:
        return node.op_type == "Mul" and sorted(node.inputs) == sorted(names)

    other = other_input(first, gate.outputs[0])
    earlier = editor.producer(other)
    if earlier and scaling(editor, earlier) == (x, 0.5) and first.op_type == "Mul":
        return [earlier, first]
    if second and multiplies(first, x, gate.outputs[0]) and scaling(editor, second) == (made, 0.5):
        return [first, second]
    if second and scaling(editor, first) == (gate.outputs[0], 0.5) and multiplies(second, x, made):
        return [first, second]
    return []
