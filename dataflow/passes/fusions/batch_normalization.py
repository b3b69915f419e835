"""Folds a BatchNormalization with constant statistics into the Conv before it.

Where there is none, or another node reads its output too, it becomes elementwise nodes, which later
passes can join with their neighbours.
"""

from __future__ import annotations

import numpy as np

from dataflow.passes.builder import NodeBuilder
from dataflow.passes.matching import AnyConstant, AnyValue, Match, Op
from dataflow.passes.patterns import floats
from dataflow.passes.rewriting import rewrites
from nodes.nn.batch_normalization import BatchNormalization
from nodes.nn.convolution import Conv
from nodes.node import Node
from tensor_map.dtypes import FLOAT64, Array

_STATISTICS = ("scale", "offset", "mean", "variance")
_FARTHEST_MEAN = 64  # after scaling; beyond it, x * factor + shift would cancel too many digits

operands = AnyValue("image"), AnyConstant("weights")
convolved = (Op("Conv", *operands, AnyConstant("bias")) | Op("Conv", *operands)).named("convolved")
statistics = [AnyConstant(name) for name in _STATISTICS]


@rewrites(Op(BatchNormalization, convolved | AnyValue("x"), *statistics, name="out", where=floats))
def fold_batch_normalization(match: Match) -> list[Node]:
    node = match.node("out", BatchNormalization)
    match.require(not node.is_training, "it is training")
    scale, offset, mean, variance = (match.constant(name).astype(FLOAT64) for name in _STATISTICS)
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + node.epsilon)
        shift = offset - mean * factor
    match.require(np.isfinite(shift).all(), "its statistics are not finite")
    if match.has("convolved"):
        return _folded(match, factor, shift)
    if (np.abs(mean * factor) > _FARTHEST_MEAN).any():
        return _spelled_out(match, {"Sub": mean, "Mul": factor, "Add": offset})
    return _spelled_out(match, {"Mul": factor, "Add": shift})


def _folded(match: Match, factor: Array, shift: Array) -> list[Node]:
    conv, weights = match.node("convolved"), match.constant("weights")
    match.require(type(conv) is Conv and factor.ndim == 1, "it has no one factor for each filter")
    scaled = weights * factor.reshape(-1, *[1] * (weights.ndim - 1))
    if match.has("bias"):
        shift = shift + match.constant("bias") * factor
    names = [
        match.editor.new_constant(f"{match.output}.{part}", value.astype(weights.dtype))
        for part, value in (("weights", scaled), ("bias", shift))
    ]
    return [conv.copy(inputs=(conv.inputs[0], *names), outputs=(match.output,), originals=())]


def _spelled_out(match: Match, steps: dict[str, Array]) -> list[Node]:
    """`steps` has the operators in order, each with its operand for every channel."""
    new, spec, x = NodeBuilder(match.editor, match.output), match.spec("out"), match.value("x")
    for op_type, operand in steps.items():
        shape = (*operand.shape, *[1] * (spec.rank - 1 - operand.ndim))
        x = new.make(op_type, x, operand.astype(spec.dtype).reshape(shape))
    return new.ending_in(match.output)
