"""DequantizeLinear of constant weights, then a float product, becomes MatMulNBits.

Folding would widen those weights. A network that quantises its activations too is left alone, for
the passes that make its products integer.
"""

from __future__ import annotations

import math

import numpy as np

from dataflow.passes.editor import Editor
from dataflow.passes.precision.products import Product, each_product, known_value
from nodes.elementwise.conversion import bit_width
from nodes.microsoft.block_products import SCALE_TYPES, SMALLEST_BLOCK, MatMulNBits
from nodes.quantized.linear import DequantizeLinear
from nodes.registry import MICROSOFT_DOMAIN
from tensor_map.dtypes import INT16, UINT8, Array, is_integer
from tensor_map.sizes.dimensions import ceiling_divide

_LARGEST_BLOCK = 128


def keep_product_weights_quantized(editor: Editor) -> None:
    if not editor.has(DequantizeLinear) or editor.has("QuantizeLinear"):
        return
    for product in each_product(editor):
        decoder, before = editor.producer(product.weights), editor.producer(product.left)
        if isinstance(decoder, DequantizeLinear) and not isinstance(before, DequantizeLinear):
            _replace(editor, product, decoder)
    editor.remove_dead_nodes()


def _replace(editor: Editor, product: Product, decoder: DequantizeLinear) -> None:
    given = [known_value(editor, name) for name in decoder.inputs if name]
    arrays, decoded = [one for one in given if one is not None], editor.tensor(product.weights)
    if len(arrays) < len(given) or decoded is None or decoded.dtype not in SCALE_TYPES:
        return
    codes, scale = arrays[:2]
    if not is_integer(codes.dtype) or bit_width(codes.dtype) > 8 or scale.dtype != decoded.dtype:
        return
    if any(zero.size != 1 and zero.shape != scale.shape for zero in arrays[2:]):
        return  # blocks are chosen by the scales, so the zero points must lie as they do
    bits, depth_axis = bit_width(codes.dtype), 1 if product.transposed else 0
    depth, columns = codes.shape[depth_axis], codes.shape[1 - depth_axis]
    run = _run_with_one_scale(decoder, scale, depth_axis, depth)
    if run >= depth:  # any block will do, but one that divides the depth is the quickest
        block_size = max(math.gcd(depth, _LARGEST_BLOCK), SMALLEST_BLOCK)
    elif (block_size := math.gcd(run, _LARGEST_BLOCK)) < SMALLEST_BLOCK:
        return
    starts = np.arange(ceiling_divide(depth, block_size)) * block_size

    def by_block(parameter: Array) -> Array:
        """In shape [columns, blocks]."""
        if parameter.ndim == 2:
            return np.moveaxis(parameter, depth_axis, 1)[:, starts // run]
        return np.broadcast_to(parameter.reshape(-1, 1), (columns, len(starts)))

    middle = 1 << bits - 1
    offset = 0 if codes.dtype.name.startswith("u") else middle  # MatMulNBits' codes are unsigned
    zeros = by_block(arrays[2] if len(arrays) > 2 else np.zeros(())).astype(INT16) + offset
    unsigned = (np.moveaxis(codes, depth_axis, 1).astype(INT16) + offset).astype(UINT8)
    constants = [_in_blocks(unsigned, bits, block_size), by_block(scale)]
    if (zeros != middle).any():
        constants.append(zeros.astype(scale.dtype))
    names = [editor.new_constant(product.weights, np.ascontiguousarray(one)) for one in constants]
    inputs = [product.left, *[*names, ""][:3], "", product.bias]
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block_size}
    node = MatMulNBits(
        "MatMulNBits", inputs, product.node.outputs, attributes, domain=MICROSOFT_DOMAIN
    )
    editor.replace([product.node], node)


def _run_with_one_scale(
    decoder: DequantizeLinear, scale: Array, depth_axis: int, depth: int
) -> int:
    """How many weights in a row, down a column, share a scale. One if blocks go across columns."""
    if scale.size == 1 and not decoder.block_size:
        return depth
    if decoder.axis % 2 == depth_axis:
        return max(decoder.block_size, 1)
    return 1 if decoder.block_size else depth


def _in_blocks(codes: Array, bits: int, block_size: int) -> Array:
    """From a byte for each code, in shape [columns, depth], to MatMulNBits' B."""
    columns, depth = codes.shape
    fields = np.pad(codes, [(0, 0), (0, -depth % block_size)]).reshape(columns, -1, 8 // bits)
    packed = np.zeros(fields.shape[:2], UINT8)
    for field in range(8 // bits):
        packed |= fields[..., field] << field * bits
    return packed.reshape(columns, -1, block_size * bits // 8)
