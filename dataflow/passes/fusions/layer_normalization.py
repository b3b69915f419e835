"""(x - mean(x)) / sqrt(mean((x - mean(x))²) + epsilon) * scale + bias, over the last axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import (
    floats,
    is_closed,
    made_by,
    other_input,
    power,
    read_by,
    same_spec,
    scalar,
)
from nodes.node import Node
from nodes.reduction.reductions import Reduce
from nodes.registry import make
from tensor_map.specs import TensorSpec


class RootMeanSquare(NamedTuple):
    """Nodes that divide `x` by sqrt(mean(x²) + epsilon), over the axes from `axis` on."""

    x: str
    spec: TensorSpec
    axis: int
    epsilon: float
    members: list[Node]


def fuse(editor: Editor) -> None:
    for variance in editor.each(Reduce, "ReduceMean"):
        if found := root_mean_square(editor, variance):
            _fuse_around(editor, found)


def _fuse_around(editor: Editor, found: RootMeanSquare) -> None:
    centred, spec, axis, epsilon, members = found
    centre = made_by(editor, centred, "Sub")
    mean = centre and made_by(editor, centre.inputs[1], "ReduceMean")
    if not (centre and mean):
        return
    x, members = centre.inputs[0], [mean, centre, *members]
    if mean.inputs[0] != x or _first_of_last_axes(editor, mean) != axis:
        return
    if not same_spec(editor, x, centred) or not is_closed(editor, members):
        return
    shape = spec.concrete_shape[axis:]
    scale, bias = (take_parameter(editor, members, op_type, shape) for op_type in ("Mul", "Add"))
    inputs = [x, scale or editor.new_constant("ones", np.ones(shape, spec.dtype)), bias]
    fused = make("LayerNormalization", inputs, members[-1].outputs, axis=axis, epsilon=epsilon)
    editor.replace(members, fused)


def root_mean_square(editor: Editor, mean: Node) -> RootMeanSquare | None:
    square, shift = made_by(editor, mean.inputs[0], "Pow", "Mul"), read_by(editor, mean, "Add")
    root = read_by(editor, shift, "Sqrt")
    if not (square and shift and root):
        return None
    x = square.inputs[0]
    spec, axis = floats(editor, x), _first_of_last_axes(editor, mean)
    epsilon = scalar(editor, other_input(shift, mean.outputs[0]))
    division = _division(editor, x, root)
    if (
        spec is None
        or axis is None
        or epsilon is None
        or not division
        or power(editor, square) != (x, 2)
        or not all(isinstance(size, int) for size in spec.shape[axis:])
        or not same_spec(editor, x, division[-1].outputs[0])
    ):
        return None
    return RootMeanSquare(x, spec, axis, epsilon, [square, mean, shift, root, *division])


def _division(editor: Editor, x: str, root: Node) -> list[Node]:
    """The nodes that divide x by the root, or multiply it by the root's reciprocal."""
    first = read_by(editor, root, "Div", "Reciprocal")
    if first is None or first.inputs[-1] != root.outputs[0]:
        return []
    if first.op_type == "Div" and scalar(editor, first.inputs[0]) != 1:
        return [first] if first.inputs[0] == x else []
    second = read_by(editor, first, "Mul")
    return [first, second] if second and other_input(second, first.outputs[0]) == x else []


def take_parameter(editor: Editor, members: list[Node], op_type: str, shape: Sequence[int]) -> str:
    """The constant of that shape which the next node applies, if any. That node joins `members`."""
    made, reader = members[-1].outputs[0], read_by(editor, members[-1], op_type)
    if reader is None or not same_spec(editor, made, reader.outputs[0]):
        return ""
    name = other_input(reader, made)
    value = editor.constants.get(name)
    if value is None or value.shape[-len(shape) :] != shape or value.size != math.prod(shape):
        return ""
    members.append(reader)
    return name


def _first_of_last_axes(editor: Editor, node: Node) -> int | None:
    """Counted from the end, if the node averages over exactly the last axes and keeps them."""
    x, out = editor.tensor(node.inputs[0]), editor.tensor(node.outputs[0])
    if not isinstance(node, Reduce) or not node.keepdims or x is None or out is None:
        return None
    axes = node.reduced_axes(x.rank, *map(editor.tensor, node.inputs[1:]))
    return -len(axes) if axes and axes == tuple(range(x.rank - len(axes), x.rank)) else None
