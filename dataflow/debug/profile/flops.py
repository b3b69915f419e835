"""Counts the arithmetic of products and convolutions, at two operations a multiply-add."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from nodes.fused.members import Fused
from nodes.fused.parts import ConvOfParts
from nodes.node import Node
from tensor_map.sizes.specs import TensorSpec

Shape: TypeAlias = tuple[int, ...]
Rule: TypeAlias = Callable[[Node, Sequence[Shape], Shape], int]


def count_flops(node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> int:
    """From concrete specs. Zero for an operator whose time does not go on multiply-adds."""
    if isinstance(node, Fused):
        specs = node.member_specs(inputs)
        return sum(
            count_flops(one, [specs.get(name) for name in one.inputs], [specs[one.outputs[0]]])
            for one in node.members
        )
    rule = _MULTIPLY_ADDS.get(node.op_type)
    return 2 * rule(node, list(map(_shape, inputs)), _shape(outputs[0])) if rule else 0


def _shape(spec: Any) -> Shape:
    return spec.concrete_shape if isinstance(spec, TensorSpec) else ()


def _product(node: Node, inputs: Sequence[Shape], out: Shape) -> int:
    return math.prod(out) * inputs[0][0 if getattr(node, "transA", False) else -1]


def _convolution(weights: int) -> Rule:
    return lambda node, inputs, out: math.prod(out) * math.prod(inputs[weights][1:])


def _convolution_of_parts(node: Node, inputs: Sequence[Shape], out: Shape) -> int:
    assert isinstance(node, ConvOfParts)
    return _convolution(len(node.parts))(node, inputs, out)


def _transposed_convolution(node: Node, inputs: Sequence[Shape], out: Shape) -> int:
    return math.prod(inputs[0]) * math.prod(inputs[1][1:])


def _recurrence(node: Node, inputs: Sequence[Shape], out: Shape) -> int:
    return math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))


def _attention(node: Node, inputs: Sequence[Shape], out: Shape) -> int:
    past = inputs[4][-2] if len(inputs) > 4 and inputs[4] else 0
    return (math.prod(inputs[0]) + math.prod(out)) * (inputs[1][-2] + past)


_MULTIPLY_ADDS: dict[str, Rule] = {
    **dict.fromkeys(("MatMul", "Gemm", "Dense", "MatMulInteger", "QLinearMatMul"), _product),
    **dict.fromkeys(("Conv", "ConvInteger", "DeformConv"), _convolution(1)),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrence),
    **dict.fromkeys(("ChannelsLastConv", "ChannelsLastConvInteger"), _convolution(1)),
    "ChannelsLastConvOfParts": _convolution_of_parts,
    **dict.fromkeys(("GroupedMatMul", "NarrowProduct", "MatMulNBits", "MatMulBnb4"), _product),
    **dict.fromkeys(("Attention", "VendorAttention"), _attention),
    "QLinearConv": _convolution(3),
    **dict.fromkeys(("ConvTranspose", "ChannelsLastConvTranspose"), _transposed_convolution),
}
