"""Turns each layer on codes into MatMulInteger or ConvInteger, and elementwise nodes after it.

Such a layer is QLinearConv, QLinearMatMul, or a float one between DequantizeLinear nodes. This runs
before folding, which would widen the weights.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dataflow.passes.builder import NodeBuilder
from dataflow.passes.editor import Editor
from dataflow.passes.patterns import is_standard, made_by
from nodes.fused.quantized import Encode
from nodes.nn.pooling import AveragePool
from nodes.node import Node
from nodes.quantized.linear import DequantizeLinear
from nodes.quantized.products import QLinearConv, QLinearMatMul
from nodes.support.evaluation import evaluate
from nodes.support.input_types import BYTES
from nodes.tensor.movement import Transpose
from tensor_map.dtypes import FLOAT32, INT8, Array, dtype_code
from tensor_map.errors import DataflowError

_DEEPEST = 2**31 // 255**2  # sum of products that int32 always holds


class _Activation(NamedTuple):
    codes: str
    scale: Array
    zero_point: str
    rank: int


class _Weights(NamedTuple):
    """The scale and the zero point have the rank of the codes, and broadcast to them."""

    codes: Array
    scale: Array
    zero_point: Array

    def transposed(self, order: Sequence[int]) -> _Weights:
        return _Weights(*(array.transpose(order) for array in self))

    def differ_only_along(self, axis: int) -> bool:
        return all(one.size == one.shape[axis] for one in (self.scale, self.zero_point))


def _scaled(new: NodeBuilder, sums: str, factor: Array) -> str:
    return new.make("Mul", new.make("Cast", sums, to=dtype_code(FLOAT32)), factor)


def _replace(old: Node, new: NodeBuilder) -> bool:
    new.editor.replace([old], *new.ending_in(old.outputs[0]))
    return True


def compute_layers_in_integers(editor: Editor) -> None:
    changed = [_from_linear_operator(editor, node) for node in editor.each(QLinearConv)]
    changed += [_from_linear_operator(editor, node) for node in editor.each(QLinearMatMul)]
    rules = {"Conv": _convolution, "MatMul": _product, "Gemm": _product, "AveragePool": _average}
    for node in editor.each(Node, *rules) if editor.has(DequantizeLinear) else ():
        x = _activation(editor, node.inputs[0])
        if x is not None and is_standard(node, *rules) and editor.tensor(node.outputs[0]):
            changed.append(rules[node.op_type](editor, node, x))
    if any(changed):
        editor.remove_dead_nodes()
        editor.determine_specs()


def _from_linear_operator(editor: Editor, node: QLinearConv | QLinearMatMul) -> bool:
    """The arithmetic stays the same, bit for bit."""
    x, x_scale, x_zero, weights, weights_scale, weights_zero, scale, zero, *biases = node.inputs
    specs = [editor.tensor(name) for name in (x, weights, node.outputs[0])]
    values: list[Any] = [
        _known(editor, one) for one in (x_scale, weights_scale, scale, zero, *biases)
    ]
    if not all(spec and spec.dtype in BYTES and spec.rank > 1 for spec in specs):
        return False
    if any(value is None for value in values) or any(one.dtype != FLOAT32 for one in values[:3]):
        return False
    if values[0].size != 1:
        return False
    new = NodeBuilder(editor, node.outputs[0])
    factor = values[0].reshape(()) * values[1] / values[2].reshape(())
    if isinstance(node, QLinearConv):
        by_filter = (-1, *[1] * (len(specs[0].shape if specs[0] else ()) - 2))
        sums = new.make("ConvInteger", x, weights, x_zero, weights_zero, **node.attributes)
        sums = new.make("Add", sums, values[4].reshape(by_filter)) if biases else sums
        factor = factor.reshape(by_filter)
    else:
        sums = new.make("MatMulInteger", x, weights, x_zero, weights_zero)
    operands = [_scaled(new, sums, np.asarray(factor)), new.operand(values[3].reshape(()))]
    new.add(Encode("Encode", operands, node.outputs))
    return _replace(node, new)


def _convolution(editor: Editor, node: Node, x: _Activation) -> bool:
    weights = _weights(editor, node.inputs[1])
    if weights is None or x.rank > 4 or not weights.differ_only_along(0):
        return False
    if math.prod(weights.codes.shape[1:]) > _DEEPEST:
        return False
    new, by_filter = NodeBuilder(editor, node.outputs[0]), (-1, *[1] * (x.rank - 2))
    operands = (x.codes, weights.codes, x.zero_point, weights.zero_point.reshape(-1))
    sums = new.make("ConvInteger", *operands, **node.attributes)
    real = _scaled(new, sums, (x.scale * weights.scale).reshape(by_filter))
    for bias in node.inputs[2:]:
        new.make("Add", real, new.make("Reshape", bias, np.array(by_filter, np.int64)))
    return _replace(node, new)


def _product(editor: Editor, node: Node, x: _Activation) -> bool:
    weights, attributes = _weights(editor, node.inputs[1]), node.attributes
    if weights is None or weights.codes.ndim != 2 or attributes.get("transA"):
        return False
    weights = weights.transposed((1, 0)) if attributes.get("transB") else weights
    if not weights.differ_only_along(1) or len(weights.codes) > _DEEPEST:
        return False
    new = NodeBuilder(editor, node.outputs[0])
    alpha, beta = (attributes.get(n, 1) for n in ("alpha", "beta"))
    operands = (x.codes, weights.codes, x.zero_point, weights.zero_point.reshape(-1))
    factor = (x.scale * weights.scale * np.float32(alpha)).reshape(-1)
    real = _scaled(new, new.make("MatMulInteger", *operands), factor)
    for bias in node.inputs[2:] if beta else ():
        new.make("Add", real, bias if beta == 1 else new.make("Mul", bias, np.array(beta, FLOAT32)))
    return _replace(node, new)


def _average(editor: Editor, node: Node, x: _Activation) -> bool:
    """A depthwise convolution with ones, if every window counts all its taps."""
    assert isinstance(node, AveragePool)
    spec, taps = editor.tensor(x.codes), math.prod(node.kernel_shape)
    channels = spec.shape[1] if spec else None
    is_padded = any(node.pads) or node.auto_pad.startswith("SAME")
    if node.ceil_mode or (is_padded and not node.count_include_pad) or x.rank > 4:
        return False
    if type(channels) is not int or not channels or taps > _DEEPEST:
        return False
    window = {name: getattr(node, name) for name in ("auto_pad", "dilations", "pads", "strides")}
    new = NodeBuilder(editor, node.outputs[0])
    ones = np.ones((channels, 1, *node.kernel_shape), INT8)
    sums = new.make("ConvInteger", x.codes, ones, x.zero_point, group=channels, **window)
    _scaled(new, sums, np.asarray(x.scale / np.float32(taps)))
    return _replace(node, new)


def _dequantizer(editor: Editor, name: str) -> DequantizeLinear | None:
    """The node that makes this float32 value from bytes, without blocks."""
    node, made = editor.producer(name), editor.tensor(name)
    if not isinstance(node, DequantizeLinear) or node.block_size or made is None:
        return None
    codes, scale = map(editor.tensor, node.inputs[:2])
    if codes and scale and codes.dtype in BYTES and scale.dtype == made.dtype == FLOAT32:
        return node
    return None


def _activation(editor: Editor, name: str) -> _Activation | None:
    if (node := _dequantizer(editor, name)) is None:
        return None
    codes, _, *zero_point = node.inputs
    scale, spec = _known(editor, node.inputs[1]), editor.tensor(codes)
    zero_specs = [editor.tensor(one) for one in zero_point]
    if scale is None or scale.size != 1 or not all(one and one.size == 1 for one in zero_specs):
        return None
    assert spec is not None
    return _Activation(codes, scale.reshape(()), "".join(zero_point), spec.rank)


def _weights(editor: Editor, name: str) -> _Weights | None:
    turn = editor.producer(name)
    if type(turn) is Transpose and editor.tensor(name):
        before = _weights(editor, turn.inputs[0])
        return before and before.transposed(turn.order(before.codes.ndim))
    if (node := _dequantizer(editor, name)) is None:
        return None
    values: list[Any] = [_known(editor, one) for one in node.inputs]
    if any(value is None for value in values) or not values[0].size:
        return None
    codes, scale, zero_point = (*values, np.zeros((), values[0].dtype))[:3]
    parameters = [
        one.reshape(node.broadcast_shape(one.shape, codes.ndim)) for one in (scale, zero_point)
    ]
    return _Weights(codes, *(np.array(one, ndmin=codes.ndim) for one in parameters))


def _known(editor: Editor, name: str, steps: int = 3) -> Array | None:
    """A constant's value, if at most `steps` conversions make it.

    Training with quantisation leaves float weights, and a QuantizeLinear.
    """
    spec = editor.tensor(name)
    if spec is not None and spec.value is not None:
        return spec.value
    node = made_by(editor, name, "QuantizeLinear", "Identity", "Cast")
    if spec is None or node is None or not steps:
        return None
    values = [_known(editor, one, steps - 1) for one in node.inputs]
    if any(value is None for value in values):
        return None
    try:
        return np.asarray(evaluate(node, values, editor.memory_limit)[0])
    except DataflowError:  # left for the run to report
        return None
