"""Folds a BatchNormalization with constant statistics into the Conv before it.

Where there is none, or another node reads its output too, it becomes a Mul and an Add, which later
passes can join with their neighbours.
"""

from __future__ import annotations

import numpy as np

from dataflow.passes.editor import Editor
from nodes.nn.batch_normalization import BatchNormalization
from nodes.nn.convolution import Conv
from nodes.registry import make
from tensor_map.dtypes import FLOAT32, FLOAT64, Array
from tensor_map.specs import TensorSpec


def fuse(editor: Editor) -> None:
    for node in editor.each(BatchNormalization):
        spec = editor.tensor(node.outputs[0])
        if node.is_training or spec is None or spec.dtype not in (FLOAT32, FLOAT64):
            continue
        if not all(name in editor.constants for name in node.inputs[1:]):
            continue
        scale, bias, mean, variance = (editor.constants[n].astype(FLOAT64) for n in node.inputs[1:])
        with np.errstate(all="ignore"):
            factor = scale / np.sqrt(variance + node.epsilon)
            shift = bias - mean * factor
        if np.isfinite(shift).all() and not _fold(editor, node, factor, shift):
            _spell_out(editor, node, spec, factor, shift)


def _fold(editor: Editor, node: BatchNormalization, factor: Array, shift: Array) -> bool:
    conv = editor.producer(node.inputs[0])
    if type(conv) is not Conv or editor.only_reader(node.inputs[0]) is not node or factor.ndim != 1:
        return False
    if not all(name in editor.constants for name in conv.inputs[1:]):
        return False
    weights, *bias = (editor.constants[name] for name in conv.inputs[1:])
    scaled = weights * factor.reshape(-1, *[1] * (weights.ndim - 1))
    shift = shift + bias[0] * factor if bias else shift
    names = [
        editor.new_constant(f"{node.outputs[0]}.{part}", value.astype(weights.dtype))
        for part, value in (("weights", scaled), ("bias", shift))
    ]
    folded = conv.copy(inputs=(conv.inputs[0], *names), outputs=node.outputs[:1], originals=())
    editor.replace([conv, node], folded)
    return True


def _spell_out(
    editor: Editor, node: BatchNormalization, spec: TensorSpec, factor: Array, shift: Array
) -> None:
    output, shape = node.outputs[0], (*factor.shape, *[1] * (spec.rank - 1 - factor.ndim))
    times, plus = (
        editor.new_constant(f"{output}.{part}", value.astype(spec.dtype).reshape(shape))
        for part, value in (("factor", factor), ("shift", shift))
    )
    scaled = editor.new_name(f"{output}.scaled")
    editor.specs[scaled] = spec
    multiply = make("Mul", [node.inputs[0], times], [scaled])
    editor.replace([node], multiply, make("Add", [scaled, plus], [output]))
