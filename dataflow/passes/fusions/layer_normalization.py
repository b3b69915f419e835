"""(x - mean(x)) / sqrt(mean((x - mean(x))²) + epsilon) * scale + bias, over the last axes."""

from __future__ import annotations

import math

import numpy as np

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import (
    floats,
    is_closed,
    made_by,
    other_input,
    read_by,
    same_spec,
    scalar,
)
from nodes.node import Node
from nodes.reductions import Reduce
from nodes.registry import make

ORDER = 20


def fuse(editor: Editor) -> None:
    for variance in editor.each(Reduce, "ReduceMean"):
        _fuse_around(editor, variance)


def _fuse_around(editor: Editor, variance: Node) -> None:
    square = made_by(editor, variance.inputs[0], "Pow", "Mul")
    centre = square and made_by(editor, square.inputs[0], "Sub")
    mean = centre and made_by(editor, centre.inputs[1], "ReduceMean")
    shift = read_by(editor, variance, "Add")
    root = read_by(editor, shift, "Sqrt")
    divide = read_by(editor, root, "Div")
    if not (square and centre and mean and shift and root and divide):
        return
    x, centred = centre.inputs[0], centre.outputs[0]
    spec, axis = floats(editor, x), _first_of_last_axes(editor, mean)
    epsilon = scalar(editor, other_input(shift, variance.outputs[0]))
    is_power = square.op_type == "Pow"
    members = [mean, centre, square, variance, shift, root, divide]
    if (
        spec is None
        or axis is None
        or epsilon is None
        or not all(isinstance(size, int) for size in spec.shape[axis:])
        or not (scalar(editor, square.inputs[1]) == 2 if is_power else square.inputs[1] == centred)
        or mean.inputs[0] != x
        or divide.inputs != (centred, root.outputs[0])
        or _first_of_last_axes(editor, variance) != axis
        or not same_spec(editor, x, divide.outputs[0])
        or not is_closed(editor, members)
    ):
        return
    shape = spec.concrete_shape[axis:]
    parameters = {}
    for op_type in ("Mul", "Add"):
        reader = read_by(editor, members[-1], op_type)
        if reader is not None and same_spec(editor, x, reader.outputs[0]):
            name = other_input(reader, members[-1].outputs[0])
            value = editor.constants.get(name)
            if value is not None and value.shape[axis:] == shape and value.size == math.prod(shape):
                parameters[op_type] = name
                members.append(reader)
    scale = parameters.get("Mul") or editor.new_constant("ones", np.ones(shape, spec.dtype))
    inputs = [x, scale, parameters.get("Add", "")]
    fused = make("LayerNormalization", inputs, members[-1].outputs, axis=axis, epsilon=epsilon)
    editor.replace(members, fused)


def _first_of_last_axes(editor: Editor, node: Node) -> int | None:
    """Counted from the end, if the node averages over exactly the last axes and keeps them."""
    x, out = editor.tensor(node.inputs[0]), editor.tensor(node.outputs[0])
    if not isinstance(node, Reduce) or not node.keepdims or x is None or out is None:
        return None
    axes = node.reduced_axes(x.rank, *map(editor.tensor, node.inputs[1:]))
    return -len(axes) if axes and axes == tuple(range(x.rank - len(axes), x.rank)) else None
