"""LayerNormalization and RMSNormalization over the last axes, spelled out.

RMS:    x / sqrt(mean(x²) + epsilon) * scale
Layer:  the same of x - mean(x), plus a bias
"""

from __future__ import annotations

import math

import numpy as np

from dataflow.passes.matching import (
    AnyConstant,
    AnyValue,
    Match,
    Number,
    Op,
    Pattern,
    maybe,
    squared,
)
from dataflow.passes.patterns import floats, kept_axes
from dataflow.passes.rewriting import rewrites
from nodes.node import Node
from nodes.registry import make
from tensor_map.dtypes import dtype_code
from tensor_map.sizes.dimensions import is_number


def _normalized(value: Pattern) -> Pattern:
    mean_square = Op("ReduceMean", squared(value), ..., name="mean square")
    root = Op("Sqrt", mean_square + Number("epsilon"))
    divided = value / root | (Op("Reciprocal", root) | 1 / root) * value
    return maybe("Mul", divided, AnyConstant("scale"))


x = AnyValue("x", where=floats)
centred = Op("Sub", x, Op("ReduceMean", x, ..., name="mean"), name="centred")


@rewrites(maybe("Add", _normalized(centred), AnyConstant("bias")))
def fuse_layer_normalization(match: Match) -> Node:
    axis = _first_axis(match, "mean square")
    match.require(_first_axis(match, "mean") == axis, "the two means are over different axes")
    bias = _parameter(match, "bias", axis)
    inputs = [match.value("x"), _scale(match, axis), bias]
    epsilon = match.number("epsilon")
    return make("LayerNormalization", inputs, [match.output], axis=axis, epsilon=epsilon)


@rewrites(_normalized(x))
def fuse_rms_normalization(match: Match) -> Node:
    axis = _first_axis(match, "mean square")
    return make(
        "RMSNormalization",
        [match.value("x"), _scale(match, axis)],
        [match.output],
        axis=axis,
        epsilon=match.number("epsilon"),
        stash_type=dtype_code(match.spec("x").dtype),
    )


def _first_axis(match: Match, mean: str) -> int:
    """Counted from the end. The mean must be over the last axes, whose sizes must be fixed."""
    match.require_output_like("x")
    shape, axes = match.spec("x").shape, kept_axes(match.editor, match.node(mean))
    last_axes = tuple(range(len(shape) - len(axes), len(shape)))
    match.require(axes and axes == last_axes, f"the {mean} is not over the last axes")
    match.require(all(is_number(shape[axis]) for axis in axes), "a normalized size can vary")
    return -len(axes)


def _parameter(match: Match, name: str, axis: int) -> str:
    """The scale or the bias, if there is one. It must span just the normalized axes."""
    if match.has(name):
        value, shape = match.constant(name), match.spec("x").concrete_shape[axis:]
        fits = value.shape[axis:] == shape and value.size == math.prod(shape)
        match.require(fits, f"the {name} does not span just the normalized axes")
    return match.value(name)


def _scale(match: Match, axis: int) -> str:
    if match.has("scale"):
        return _parameter(match, "scale", axis)
    spec = match.spec("x")
    return match.editor.new_constant("ones", np.ones(spec.concrete_shape[axis:], spec.dtype))
