"""Sequences of a known length become plain tensors, whose shapes plans and passes can follow.

Exporters write `split`, `chunk`, `unbind` and `stack` with them. A sequence that something else
reads too stays for that reader.
"""

from __future__ import annotations

import numpy as np

from dataflow.graph.shapes import determine_specs
from dataflow.passes.cleanup.constants import fold_constants
from dataflow.passes.cleanup.sizes import resolve_sizes
from dataflow.passes.editor import Editor
from nodes.node import Node
from nodes.registry import make
from nodes.tensor.sequences import (
    ConcatFromSequence,
    SequenceAt,
    SequenceConstruct,
    SequenceEmpty,
    SequenceInsert,
    SequenceLength,
    SplitToSequence,
)
from tensor_map.dtypes import INT64
from tensor_map.errors import DataflowError

_MOST_ITEMS = 256


def unroll_sequences(editor: Editor) -> None:
    items: dict[str, list[str]] = {}
    changed = False
    for node in editor.nodes:
        if changed:
            _update_specs(editor, node)
        if not node.outputs or not node.outputs[0]:
            continue
        if (made := _items_made(editor, node, items)) is not None:
            items[node.outputs[0]] = made
        elif node.inputs and node.inputs[0] in items:
            changed |= _replace_reader(editor, node, items[node.inputs[0]])
    if changed:
        fold_constants(editor)
        editor.determine_specs()
        resolve_sizes(editor)


def _items_made(editor: Editor, node: Node, items: dict[str, list[str]]) -> list[str] | None:
    if isinstance(node, SequenceConstruct | SequenceEmpty):
        return list(node.inputs)
    if isinstance(node, SequenceInsert) and len(node.inputs) == 2:
        before = items.get(node.inputs[0])
        return None if before is None or len(before) >= _MOST_ITEMS else [*before, node.inputs[1]]
    return _split(editor, node) if isinstance(node, SplitToSequence) else None


def _split(editor: Editor, node: SplitToSequence) -> list[str] | None:
    x, split = editor.tensor(node.inputs[0]), editor.constants.get(node.inputs[-1])
    split = split if len(node.inputs) > 1 else None
    if x is None or (len(node.inputs) > 1 and split is None) or not -x.rank <= node.axis < x.rank:
        return None
    total = x.shape[node.axis]
    if split is not None and split.ndim == 1:
        total = int(split.sum())  # Split checks it
    if not isinstance(total, int) or not 0 < node.count(total, split) <= _MOST_ITEMS:
        return None
    try:
        lengths = node.lengths(total, split)
    except DataflowError:
        return None
    parts = [editor.new_name(f"{node.outputs[0]}[{index}]") for index in range(len(lengths))]
    nodes = [make("Split", [node.inputs[0], _sizes(editor, lengths)], parts, axis=node.axis)]
    if split is None and not node.keepdims:
        squeezing = _on_each(editor, "Squeeze", parts, node.axis)
        nodes, parts = nodes + squeezing, [one.outputs[0] for one in squeezing]
    _replace(editor, node, *nodes, node.copy())
    return parts


def _replace_reader(editor: Editor, node: Node, items: list[str]) -> bool:
    if isinstance(node, SequenceLength):
        count = editor.new_constant("length", np.array(len(items), INT64))
        _replace(editor, node, make("Identity", [count], node.outputs))
    elif isinstance(node, SequenceAt):
        spec = editor.tensor(node.inputs[1])
        position = None if spec is None else spec.integers()
        if position is None or len(position) != 1 or not -len(items) <= position[0] < len(items):
            return False
        _replace(editor, node, make("Identity", [items[position[0]]], node.outputs))
    elif isinstance(node, ConcatFromSequence) and items:
        nodes = _on_each(editor, "Unsqueeze", items, node.axis) if node.new_axis else []
        parts = [one.outputs[0] for one in nodes] or items
        _replace(editor, node, *nodes, make("Concat", parts, node.outputs, axis=node.axis))
    else:
        return False
    return True


def _on_each(editor: Editor, op_type: str, names: list[str], axis: int) -> list[Node]:
    axes = _sizes(editor, [axis])
    return [make(op_type, [name, axes], [editor.new_name(name)]) for name in names]


def _sizes(editor: Editor, sizes: list[int]) -> str:
    return editor.new_constant("sizes", np.array(sizes, INT64))


def _replace(editor: Editor, old: Node, *new: Node) -> None:
    editor.replace([old], *new)
    for node in new:
        _update_specs(editor, node)


def _update_specs(editor: Editor, node: Node) -> None:
    given = {name: editor.specs[name] for name in node.inputs if name}
    editor.specs.update(determine_specs([node], given, {}, lenient=True))
