"""Sequences of a known length become plain tensors, whose shapes plans and passes can follow.

Exporters write `split`, `chunk`, `unbind` and `stack` with them. A sequence that something else
reads too stays for that reader.
"""

from __future__ import annotations

import numpy as np

from dataflow.passes.builder import NodeBuilder
from dataflow.passes.cleanup.constants import fold_constants
from dataflow.passes.cleanup.sizes import resolve_sizes
from dataflow.passes.editor import Editor
from nodes.fused.picking import PickItem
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
            editor.specs.update(editor.output_specs(node))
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
    new = NodeBuilder(editor, node.outputs[0])
    parts = [new.name(str(index)) for index in range(len(lengths))]
    inputs = [node.inputs[0], new.operand(np.array(lengths, INT64))]
    new.add(make("Split", inputs, parts, axis=node.axis))
    if split is None and not node.keepdims:
        parts = _on_each(new, "Squeeze", parts, node.axis)
    editor.replace([node], *new.nodes, node.copy())
    return parts


def _replace_reader(editor: Editor, node: Node, items: list[str]) -> bool:
    new, output = NodeBuilder(editor, node.outputs[0]), node.outputs[0]
    if isinstance(node, SequenceLength):
        new.make("Identity", np.array(len(items), INT64), output=output)
    elif isinstance(node, SequenceAt):
        spec = editor.tensor(node.inputs[1])
        position = None if spec is None else spec.integers()
        if position is None and _have_one_dtype(editor, items):
            new.add(PickItem("PickItem", [node.inputs[1], *items], [output]))
        elif position and len(position) == 1 and -len(items) <= position[0] < len(items):
            new.make("Identity", items[position[0]], output=output)
        else:
            return False
    elif isinstance(node, ConcatFromSequence) and items:
        parts = _on_each(new, "Unsqueeze", items, node.axis) if node.new_axis else items
        new.make("Concat", *parts, output=output, axis=node.axis)
    else:
        return False
    editor.replace([node], *new.nodes)
    editor.specs.update(editor.output_specs(new.nodes[-1]))  # it knows more than the sequence did
    return True


def _have_one_dtype(editor: Editor, names: list[str]) -> bool:
    specs = list(map(editor.tensor, names))
    return None not in specs and len({spec.dtype for spec in specs if spec}) == 1


def _on_each(new: NodeBuilder, op_type: str, names: list[str], axis: int) -> list[str]:
    axes = new.operand(np.array([axis], INT64))
    return [new.make(op_type, name, axes) for name in names]
