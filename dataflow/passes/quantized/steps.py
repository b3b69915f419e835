"""Folds a Quantize's division into the constants that scale the integers before it.

A value that lay within a rounding error of the middle between two codes may then get the other.
"""

from __future__ import annotations

import numpy as np

from dataflow.passes.builder import NodeBuilder
from dataflow.passes.editor import Editor
from dataflow.passes.patterns import is_standard, made_by
from dataflow.passes.quantized.moves import has_one_step
from nodes.fused.quantized import Encode
from nodes.node import Node
from nodes.quantized.linear import Dequantize, Quantize
from tensor_map.dtypes import Array

_DEEPEST = 6  # nodes between the integers and the Quantize


def count_in_steps(editor: Editor) -> None:
    for node in editor.each(Quantize):
        real, scale, zero_point = node.inputs
        if has_one_step(editor, node) and _can_divide(editor, real, _DEEPEST):
            new = NodeBuilder(editor, real)
            steps = _divided(new, real, editor.constants[scale])
            new.add(Encode("Encode", [steps, zero_point], node.outputs))
            editor.replace([node], *new.nodes)


def _carriers(editor: Editor, node: Node) -> list[int]:
    """Dividing these inputs by a positive number divides the output. There may be none."""
    if isinstance(node, Dequantize):
        return [1]
    if is_standard(node, "Add", "Sub", "Relu", "Max", "Min"):
        return list(range(len(node.inputs)))
    if is_standard(node, "Clip") and not node.attributes:
        return [position for position, name in enumerate(node.inputs) if name]
    if is_standard(node, "Mul") and made_by(editor, node.inputs[0], "Cast", "Dequantize"):
        return [1]
    return []


def _can_divide(editor: Editor, name: str, deepest: int) -> bool:
    if name in editor.constants:
        return True
    node = editor.producer(name)
    if node is None or not deepest or editor.tensor(name) is None:
        return False
    if editor.only_reader(name) is None and not isinstance(node, Dequantize):
        return False
    carriers = [node.inputs[position] for position in _carriers(editor, node)]
    return bool(carriers) and all(_can_divide(editor, one, deepest - 1) for one in carriers)


def _divided(new: NodeBuilder, name: str, scale: Array) -> str:
    """A new value, for which it adds nodes. The old ones are left to die."""
    editor = new.editor
    if name in editor.constants:
        return new.operand(np.asarray(editor.constants[name] / scale))
    node, steps = editor.producer(name), editor.new_value(f"{name}.steps", editor.specs[name])
    assert node is not None
    inputs, originals = list(node.inputs), node.originals or (node,)
    for position in _carriers(editor, node):
        inputs[position] = _divided(new, inputs[position], scale)
    return new.add(node.copy(inputs=tuple(inputs), outputs=(steps,), originals=originals))
