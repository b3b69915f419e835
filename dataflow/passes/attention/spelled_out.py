"""MatMul, elementwise scaling and masking, Softmax over the last axis, MatMul.

It takes in the reshapes, transposes, scalings and repeated heads that lead to the queries, keys and
values, a guard that turns NaN weights to zero, and a Transpose of the result. Those have no fixed
shape, so it walks the graph and declares no pattern.
"""

from __future__ import annotations

import heapq

from dataflow.passes.editor import Editor
from dataflow.passes.fusions.elementwise import is_fusable
from dataflow.passes.layout.transposes import order_of
from dataflow.passes.near_misses import note_near_miss
from dataflow.passes.patterns import (
    constant_number,
    floats,
    is_closed,
    is_private,
    is_standard,
    read_by,
    same_spec,
    scaling,
)
from nodes.fused.attention import AttentionParts, FusedAttention, RepeatHeads
from nodes.nn.softmax import Softmax
from nodes.node import Node

_MOST_MASKING_NODES = 6
_MOST_LEADING_NODES = 48


def fuse_attention(editor: Editor) -> None:
    for softmax in editor.each(Softmax, "Softmax"):
        weights = floats(editor, softmax.outputs[0])
        if (
            weights is None
            or not 2 <= weights.rank <= 4
            or softmax.axis not in (-1, weights.rank - 1)
        ):
            continue
        scoring = _scoring(editor, softmax.inputs[0], softmax, _MOST_MASKING_NODES)
        guard = _nan_guard(editor, softmax)
        last = (guard or [softmax])[-1]
        mix = read_by(editor, last, "MatMul")
        if not scoring or mix is None or mix.inputs[0] != last.outputs[0]:
            _note_why_not(editor, softmax, scoring, last)
            continue
        core, operands = [*scoring, softmax, *guard, mix], [*scoring[0].inputs, mix.inputs[1]]
        ranks = [spec.rank if spec else 0 for spec in map(editor.tensor, (*operands, *mix.outputs))]
        if not all(2 <= rank <= weights.rank for rank in ranks) or mix.inputs[0] == mix.inputs[1]:
            continue
        if not is_closed(editor, core):
            note_near_miss("fuse_attention", core[::-1], "a value inside it has other readers")
            continue
        members = [*_leading(editor, operands, core), *core]
        turn = read_by(editor, mix, "Transpose")
        if turn is not None and (order_of(editor, turn) or ())[-1:] == (weights.rank - 1,):
            members.append(turn)
        parts = AttentionParts(
            members.index(scoring[0]), members.index(softmax), members.index(mix), bool(guard)
        )
        editor.replace(members, FusedAttention(members, parts))


def _note_why_not(editor: Editor, softmax: Node, scoring: list[Node], last: Node) -> None:
    """Only where a MatMul mixes by the weights: any other Softmax was never attention."""
    weights = last.outputs[0]
    mixes = [one for one in editor.readers(weights) if is_standard(one, "MatMul")]
    if mixes and mixes[0].inputs[0] == weights:
        reason = f"its weights, {weights!r}, are also an output or have another reader"
        if not scoring:
            reason = (
                f"its scores, {softmax.inputs[0]!r}, have other readers, or do not come from a "
                f"MatMul by at most {_MOST_MASKING_NODES} elementwise nodes"
            )
        note_near_miss("fuse_attention", [mixes[0], softmax, *scoring[::-1]], reason)


def _scoring(editor: Editor, name: str, reader: Node, budget: int) -> list[Node]:
    """The MatMul that leads to `name` through elementwise nodes, then those nodes."""
    node = editor.producer(name)
    if node is None or editor.only_reader(name) is not reader:
        return []
    if is_standard(node, "MatMul"):
        return [node]
    if budget and len(node.inputs) <= 3 and is_fusable(editor, node):
        for source in node.inputs:
            if same_spec(editor, source, name) and (
                found := _scoring(editor, source, node, budget - 1)
            ):
                return [*found, node]
    return []


def _nan_guard(editor: Editor, softmax: Node) -> list[Node]:
    """Where(IsNaN(weights), 0, weights)."""
    weights = softmax.outputs[0]
    for test in editor.readers(weights):
        choice = read_by(editor, test, "Where") if is_standard(test, "IsNaN") else None
        if choice is not None and choice.inputs[::2] == (test.outputs[0], weights):
            is_zero = constant_number(editor, choice.inputs[1]) == 0
            return [test, choice] if is_zero and same_spec(editor, weights, *choice.outputs) else []
    return []


def _leading(editor: Editor, operands: list[str], core: list[Node]) -> list[Node]:
    """The nodes before the operands that a kernel can stand in for with strides and a factor."""
    masks = {name for node in core[1:-1] for name in node.inputs}
    inside, leading = set(core), list[Node]()
    waiting: list[tuple[list[int], int, Node]] = []  # the latest first, so readers precede makers

    def consider(name: str) -> None:
        node = editor.producer(name)
        if node is not None and name not in masks:
            heapq.heappush(waiting, ([-number for number in editor.place(node)], id(node), node))

    for name in operands:
        consider(name)
    while waiting and len(leading) < _MOST_LEADING_NODES:
        node = heapq.heappop(waiting)[-1]
        source = _moved_or_scaled(editor, node)
        if source is not None and node not in inside and is_private(editor, node, inside):
            inside.add(node)
            leading.append(node)
            consider(source)
    return sorted(leading, key=editor.place)


def _moved_or_scaled(editor: Editor, node: Node) -> str | None:
    if not all(editor.tensor(name) for name in (*node.inputs, *node.outputs) if name):
        return None
    if scaled := scaling(editor, node):
        return scaled[0] if 1e-4 < abs(scaled[1]) < 1e4 else None  # or products may overflow
    if isinstance(node, RepeatHeads):
        return node.inputs[0]
    if is_standard(node, "Gather"):
        index = editor.constants.get(node.inputs[1])
        return node.inputs[0] if index is not None and index.ndim == 0 else None
    if is_standard(node, "Reshape", "Squeeze", "Unsqueeze", "Transpose"):
        known = [editor.tensor(name) for name in node.inputs[1:]]
        return node.inputs[0] if all(spec and spec.sizes() is not None for spec in known) else None
    return None
