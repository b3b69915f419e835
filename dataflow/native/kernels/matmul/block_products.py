"""MatMulNBits and MatMulBnb4."""

from __future__ import annotations

import math

from dataflow.native.codegen.target import host
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, decline_empty, require_constant, require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.kernels.matmul.blocking import Weights
from dataflow.native.kernels.matmul.blocks import Blocks, pack_blocks
from dataflow.native.kernels.matmul.byte_activations import round_rows, rounded_words, suits_bytes
from dataflow.native.kernels.matmul.strategies import calls_for_rows
from nodes.microsoft.block_products import MatMulBnb4, MatMulNBits
from nodes.support.derived import derived_from
from tensor_map.dtypes import FLOAT32, Array
from tensor_map.memory.entries import Entry

BYTE_ACCURACY = 4  # the `accuracy_level` that lets activations be rounded to 8 bits
_ROUNDING_WORK = 8


@lowers(MatMulNBits)
def lower_codes(
    node: MatMulNBits,
    context: LoweringContext,
    a: Entry,
    b: Entry,
    scales: Entry,
    zero_points: Entry | None = None,
    groups: Entry | None = None,
    bias: Entry | None = None,
) -> Lowered:
    require_dtype(a, [FLOAT32])
    require_constant("each weight, scale and zero point", b, scales, zero_points)
    codes, factors = b.value, scales.value
    zeros = None if zero_points is None else zero_points.value
    assert codes is not None and factors is not None
    if not codes.size:
        decline_empty()
    if groups is not None:
        decline("its kernel does not take g_idx", "Quantise the model without reordering.")

    def pack() -> tuple[Array, Blocks]:
        by_block = None if zeros is None else node.zeros_by_block(zeros)
        return pack_blocks(
            context.weights, wanted, codes, factors.reshape(node.N, node.blocks), by_block
        )

    wanted = Blocks(node.bits, node.block_size)
    panels, blocks = derived_from(context.weights, (codes, factors, zeros), (wanted, node.N), pack)
    weights, epilogue = Weights(panels, node.K, node.N, blocks), context.take_epilogue()
    if node.accuracy_level != BYTE_ACCURACY or not suits_bytes(host(), blocks):
        return calls_for_rows(context, a, weights, bias, epilogue)
    rounding, rounded = rounding_call(context, a, blocks)
    return [rounding, *calls_for_rows(context, rounded, weights, bias, epilogue, is_rounded=True)]


def rounding_call(context: LoweringContext, a: Entry, blocks: Blocks) -> tuple[Call, Entry]:
    """The call that rounds the rows of `a` to 8 bits, and where it puts them."""
    rows, depth = math.prod(a.shape[:-1]), int(a.shape[-1])
    rounded = context.scratch((rows, rounded_words(depth, blocks)), FLOAT32)
    call = round_rows(
        x=a,
        out=rounded,
        rows=rows,
        depth=depth,
        out_stride=rounded.shape[1],
        dtype=FLOAT32,
        blocks=blocks,
        work=(rows - 1) * depth * _ROUNDING_WORK,  # one row cannot be shared
    )
    return call, rounded


@lowers(MatMulBnb4)
def lower_levels(
    node: MatMulBnb4, context: LoweringContext, a: Entry, b: Entry, absmax: Entry
) -> Lowered:
    # The model's blocks run on from row to row, and these smaller ones end with each.
    wanted = Blocks(4, math.gcd(node.K, node.block_size), levels=node.levels)
    require_dtype(a, [FLOAT32])
    require_constant("each weight and scale", b, absmax)
    codes, scales = b.value, absmax.value
    assert codes is not None and scales is not None
    if not node.transB or not wanted.code_words:
        decline("its kernel needs transB, and a depth that is a multiple of 8")

    def pack() -> tuple[Array, Blocks]:
        count = node.N * node.K // wanted.size
        repeats = min(node.block_size // wanted.size, count)
        by_block = scales.reshape(-1).repeat(repeats)[:count].reshape(node.N, -1)
        return pack_blocks(context.weights, wanted, codes << 4 | codes >> 4, by_block, None)

    form = (wanted, node.N, node.block_size)
    panels, blocks = derived_from(context.weights, (codes, scales), form, pack)
    weights = Weights(panels, node.K, node.N, blocks)
    return calls_for_rows(context, a, weights, None, context.take_epilogue())
