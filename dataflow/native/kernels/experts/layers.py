"""One layer of every expert, on rows that are sorted by expert."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import AnyIn, In, Int, MaybeIn, MaybeOut, Out
from dataflow.native.codegen.target import host
from dataflow.native.context import LoweringContext
from dataflow.native.declining import decline, decline_empty, require_constant
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.matmul.block_products import rounding_call
from dataflow.native.kernels.matmul.blocking import (
    STREAMING_ROWS,
    Weights,
    depth_block_for,
    product,
    row_block_for,
)
from dataflow.native.kernels.matmul.blocks import Blocks, pack_blocks
from dataflow.native.kernels.matmul.byte_activations import suits_bytes
from dataflow.native.kernels.matmul.panels import pack_narrowest, padded, panel_width
from dataflow.native.kernels.tiling.epilogues import Remainder
from dataflow.native.kernels.tiling.finish import Bounds
from nodes.microsoft.experts import ExpertLayer, zeros_like_scales
from nodes.support.derived import derived_from
from tensor_map.dtypes import FLOAT32, INT64, Array, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import maximum, minimum

_LARGEST_BLOCK = 128  # of those that stand in for a row with one scale


@kernel
def multiply_by_expert(
    k: Builder,
    left: In,
    left_stride: Int,
    panels: AnyIn,
    expert_stride: Int,
    out: Out,
    bias: MaybeIn,
    spare: MaybeOut,
    starts: Annotated[In, INT64],
    experts: Int,
    depth: Int,
    columns: Int,
    row_block: Int,
    depth_block: Int,
    *,
    dtype: DType,
    blocks: Blocks | None,
    is_rounded: bool,
) -> None:
    """A product for each expert that has rows. The threads share each one."""
    infinity = k.constant(math.inf, dtype)
    with k.loop(experts) as expert:
        first, rows = starts[expert], starts[expert + 1] - starts[expert]
        with k.when(rows > 0):
            product.generate(  # written out here, since a call would not be shared
                k,
                left=left + first * left_stride,
                left_stride=left_stride,
                panels=panels + expert * expert_stride,
                out=out + first * columns,
                out_stride=columns,
                bias=bias.unless_null(expert * columns),
                spare=spare,
                wide_tiles=k.constant(0),
                narrow_tiles=k.constant(0),
                rows=rows,
                depth=depth,
                columns=columns,
                row_block=row_block,
                depth_block=depth_block,
                bounds=Bounds(low=-infinity, high=infinity),
                remainder=Remainder(code=k.constant(0), described=None),
                dtype=dtype,
                blocks=blocks,
                is_rounded=is_rounded,
                may_be_wide=False,
            )


def packed_layer(context: LoweringContext, layer: ExpertLayer, block_size: int) -> Weights:
    """The panels of each expert in turn."""
    entries = (layer.weights, layer.scales, layer.zero_points)
    weights, scales, zeros = values = [entry and entry.value for entry in entries]
    require_constant("each expert's weights", *entries)
    if not weights.size:
        decline_empty()
    store, (_, columns, stored) = context.weights, weights.shape
    if not layer.bits:
        panels = store.derived(
            weights, "experts", lambda: pack_narrowest(store, _joined(weights).T)
        )
        return Weights(panels, stored, columns)
    depth = stored * 8 // layer.bits
    wanted = Blocks(layer.bits, block_size or math.gcd(depth, _LARGEST_BLOCK))
    if not wanted.code_words:
        decline("its kernel does not take blocks of this size")

    def by_block(parameters: Array) -> Array:
        rows = _joined(parameters.astype(FLOAT32, copy=False).reshape(*weights.shape[:2], -1))
        return np.broadcast_to(rows, (len(rows), depth // wanted.size))

    def pack() -> tuple[Array, Blocks]:
        middles = None if zeros is None else by_block(zeros_like_scales(zeros, scales, layer.bits))
        return pack_blocks(store, wanted, _joined(weights), by_block(scales), middles)

    panels, blocks = derived_from(store, values, ("experts", wanted), pack)
    return Weights(panels, depth, columns, blocks)


def layer_calls(
    context: LoweringContext,
    left: Entry,
    weights: Weights,
    bias: Entry | None,
    starts: Entry,
    out: Entry,
    may_round: bool,
) -> list[Call]:
    """If it `may_round`, activations may be rounded to 8 bits for weights that are codes."""
    (panels, depth, columns, blocks), rows, experts = weights, left.shape[0], starts.size - 1
    calls, spare, depth_block = [], None, depth_block_for(weights)
    is_rounded = may_round and blocks is not None and suits_bytes(host(), blocks)
    if is_rounded:
        assert blocks is not None
        call, left = rounding_call(context, left, blocks)
        calls.append(call)
    elif panels.dtype != FLOAT32:
        spare = context.scratch((context.threads, depth_block, panel_width(FLOAT32)), FLOAT32)
    row_bytes = (left.shape[1] if is_rounded else depth_block) * FLOAT32.itemsize
    multiply = multiply_by_expert(
        left=left,
        left_stride=left.shape[1],
        panels=panels,
        expert_stride=panels.size // experts,
        out=out,
        bias=bias,
        spare=spare,
        starts=starts,
        experts=experts,
        depth=depth,
        columns=columns,
        row_block=row_block_for(rows, row_bytes, columns * FLOAT32.itemsize),
        depth_block=depth_block,
        dtype=FLOAT32,
        blocks=blocks,
        is_rounded=is_rounded,
        work=columns * depth * maximum(rows, STREAMING_ROWS * minimum(rows, experts)),
    )
    return [*calls, multiply]


def _joined(by_expert: Array) -> Array:
    """All the experts' rows in one matrix. Zeros follow each one's, up to a whole panel."""
    rows = by_expert.shape[1]
    if missing := padded(rows, FLOAT32) - rows:
        by_expert = np.pad(by_expert, ((0, 0), (0, missing), (0, 0)))
    return by_expert.reshape(-1, by_expert.shape[2])
