"""Which convolutions run sooner on planes than with their channels last.

With the channels last, a vector holds filters or channels. On planes it holds pixels of a row.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

from nodes.nn.convolution import Conv
from nodes.node import Node
from nodes.support.windows import Windowed
from nodes.vision.conv_transpose import ConvTranspose
from tensor_map.dtypes import FLOAT32, FLOAT64
from tensor_map.sizes.dimensions import Shape
from tensor_map.sizes.specs import TensorSpec

HIGHEST_RANK = 4

_VECTOR, _HALF_VECTOR = 8, 4  # elements
_SMALL_PLANE = 64  # pixels, of which fewer do not fill a tile
_LARGE_PLANE = 1024  # pixels, which repay starting on each of many planes
_REUSE = 16  # products of each input element, which repay transposing it
_MANY_TAPS = 49  # of a depthwise window, which repay it too


def prefers_planes(node: Windowed, x: TensorSpec, weights: Shape, is_planar: bool) -> bool:
    """For constant `weights`. The sizes of `x` are plain integers where they are fixed.

    Its axes are in the model's order, and `is_planar` says whether its elements lie so already.
    """
    channels, sizes = x.shape[1], x.shape[2:]
    if x.dtype not in (FLOAT32, FLOAT64) or x.rank > HIGHEST_RANK or not isinstance(channels, int):
        return False
    fixed = [size for size in sizes if isinstance(size, int)]
    area = math.prod(fixed) if len(fixed) == len(sizes) else None
    if area is not None and area < _SMALL_PLANE:
        return False
    is_large = area is not None and area >= _LARGE_PLANE
    is_strided = math.prod(node.strides) > 1
    if not isinstance(node, Conv | ConvTranspose) or not (is_large or node.group < _VECTOR):
        return False
    first, second, *taps = (size for size in weights if isinstance(size, int))
    is_forward = isinstance(node, Conv)
    filters, depth = (first // node.group, second) if is_forward else (second, first // node.group)
    if is_forward and filters == depth == 1 and channels >= _HALF_VECTOR:  # depthwise
        return is_planar and is_large and not is_strided and math.prod(taps) < _MANY_TAPS
    if filters < _HALF_VECTOR:
        fills_vectors = depth % _HALF_VECTOR == 0
        reuse = filters * math.prod(taps) // (math.prod(node.strides) if is_forward else 1)
        return reuse >= _REUSE or not fills_vectors or (is_planar and not is_strided)
    # An image with one long side is taken to be large, whatever the other.
    is_large |= area is None and math.prod(fixed) >= _SMALL_PLANE
    fills_badly = filters <= _VECTOR + _HALF_VECTOR and (filters != _VECTOR or node.group > 1)
    return fills_badly and is_planar and is_large and not is_strided


def is_one_product(node: Node, x: TensorSpec, weights: Shape) -> bool:
    """Whether each pixel of many meets every weight once, and no other pixel.

    Such a layer does too little with its input and output to repay transposing both.
    """
    if not isinstance(node, Conv | ConvTranspose) or node.group > 1:
        return False
    fixed = [size for size in x.shape[2:] if isinstance(size, int)]
    is_an_open_image = len(fixed) < x.rank - 2 and x.rank > 3  # a signal may well be short
    if not is_an_open_image and math.prod(fixed) < _LARGE_PLANE:
        return False
    if isinstance(node, Conv):
        return node.is_pointwise(cast("Sequence[int]", weights))  # which are constant
    return (
        tuple(node.strides) == tuple(weights[2:])
        and node.has_explicit_pads
        and not any((*node.pads, *node.output_padding, *node.output_shape))
        and max(node.dilations, default=1) == 1
    )
