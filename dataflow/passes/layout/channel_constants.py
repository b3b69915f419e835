"""Folds a constant for each channel, added or multiplied, into the convolution before it."""

from __future__ import annotations

import numpy as np

from dataflow.passes.editor import Editor
from dataflow.passes.matching import AnyConstant, AnyValue, Match, Op
from dataflow.passes.rewriting import rewrites
from nodes.nn.convolution import Convolution
from nodes.node import Node
from nodes.vision.conv_transpose import ConvTranspose
from tensor_map.dtypes import FLOAT32, FLOAT64, Array

_inputs = AnyValue(), AnyConstant("weights"), ...
_convolution = (Op("Conv", *_inputs) | Op("ConvTranspose", *_inputs)).named("convolution")

_MOST_ROUNDS = 4  # each folds one node of a chain


def fold_channel_constants(editor: Editor) -> None:
    for _ in range(_MOST_ROUNDS):
        before = editor.nodes
        fold_channel_constant(editor)
        if editor.nodes is before:
            break


@rewrites(_convolution + AnyConstant("each") | _convolution * AnyConstant("each"))
def fold_channel_constant(match: Match) -> Node:
    node, editor = match.node("convolution", Convolution), match.editor
    weights, each = match.constant("weights"), match.constant("each")
    match.require(weights.dtype in (FLOAT32, FLOAT64), "narrower weights would be rounded again")
    match.require_output_like("convolution")
    match.require(all(name in editor.constants for name in node.inputs[2:]), "the bias can change")
    filters = match.spec("convolution").shape[1]
    shape = (1,) * (weights.ndim - each.ndim) + each.shape
    match.require(shape[1] == each.size, "the constant is not one for each channel")
    each = np.broadcast_to(each.reshape(-1), (int(filters),))
    bias = editor.constants[node.inputs[2]] if node.inputs[2:] else np.zeros_like(each)
    inputs = list(node.inputs[:2])
    if match.root.op_type == "Mul":
        weights, bias = _scaled(node, weights, each), bias * each
        match.require(np.isfinite(weights).all() and np.isfinite(bias).all(), "it would overflow")
        inputs[1] = editor.new_constant(f"{match.output}.weights", weights)
    else:
        bias = bias + each
    inputs.append(editor.new_constant(f"{match.output}.bias", bias))
    return node.copy(inputs=tuple(inputs), outputs=(match.output,), originals=())


def _scaled(node: Convolution, weights: Array, factors: Array) -> Array:
    scaled: Array
    if isinstance(node, ConvTranspose):  # [groups * channels, filters of a group, *taps]
        grouped = weights.reshape(node.group, len(weights) // node.group, weights.shape[1], -1)
        scaled = grouped * factors.reshape(node.group, 1, -1, 1)
    else:
        scaled = weights.reshape(len(weights), -1) * factors[:, None]
    return scaled.reshape(weights.shape)
