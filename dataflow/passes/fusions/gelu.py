"""x * (1 + erf(x / sqrt(2))) * 0.5, or its tanh approximation, the factors in any order."""

from __future__ import annotations

import math

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import (
    is_closed,
    made_by,
    other_input,
    power,
    read_by,
    same_spec,
    scalar,
    scaling,
)
from nodes.node import Node
from nodes.registry import make
from tensor_map.dtypes import FLOAT32

_FACTORS = {"Erf": math.sqrt(0.5), "Tanh": math.sqrt(2 / math.pi)}


def fuse(editor: Editor) -> None:
    for curve in editor.each(Node, "Erf", "Tanh"):
        inner, shift = editor.producer(curve.inputs[0]), read_by(editor, curve, "Add")
        scaled = scaling(editor, inner)
        if curve.domain or inner is None or scaled is None or shift is None:
            continue
        (x, factor), cubic = scaled, list[Node]()
        if curve.op_type == "Tanh":
            if (spec := editor.tensor(x)) is None or spec.dtype != FLOAT32:
                continue  # only the spelled-out form has a kernel in float64
            x, cubic = _cubic(editor, x)
        is_gate = scalar(editor, other_input(shift, curve.outputs[0])) == 1
        products = _products(editor, x, shift) if x else []
        if is_gate and products and _is_about(factor, _FACTORS[curve.op_type]):
            members, outputs = [*cubic, inner, curve, shift, *products], products[-1].outputs
            if same_spec(editor, x, outputs[0]) and is_closed(editor, members):
                form = "tanh" if cubic else "none"
                editor.replace(members, make("Gelu", [x], outputs, approximate=form))


def _is_about(number: float, wanted: float) -> bool:
    return math.isclose(number, wanted, rel_tol=2e-7)


def _cubic(editor: Editor, name: str) -> tuple[str, list[Node]]:
    """The x and the nodes of x + 0.044715 x³; an empty name if the value is anything else."""
    total = made_by(editor, name, "Add")
    if total is None:
        return "", []
    for x, other in (total.inputs, total.inputs[::-1]):
        term = editor.producer(other)
        scaled = scaling(editor, term)
        cube = _cube(editor, x, scaled[0]) if scaled and _is_about(scaled[1], 0.044715) else []
        if term and cube:
            return x, [*cube, term, total]
    return "", []


def _cube(editor: Editor, x: str, name: str) -> list[Node]:
    last = made_by(editor, name, "Mul", "Pow")
    if last is None or x not in last.inputs:
        return []
    if last.op_type == "Pow":
        return [last] if power(editor, last) == (x, 3) else []
    square = editor.producer(other_input(last, x))
    return [square, last] if square and power(editor, square) == (x, 2) else []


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
