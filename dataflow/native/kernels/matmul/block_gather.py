"""GatherBlockQuantized, for rows of a table whose blocks run along them."""

from __future__ import annotations

import math
from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import AnyIn, Int, InTensor, MaybeIn, OutTensor
from dataflow.native.codegen.values import Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, decline_dtype, require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import shaped
from dataflow.native.kernels.tensor.bits import seen_as
from nodes.microsoft.block_gather import GatherBlockQuantized
from nodes.microsoft.block_products import SMALLEST_BLOCK
from tensor_map.dtypes import FLOAT32, INT32, INT64, UINT8, DType, is_float
from tensor_map.memory.entries import Entry
from tensor_map.narrow_dtypes import INT4
from tensor_map.sizes.dimensions import ceiling_divide


@kernel
def gather_blocks(
    k: Builder,
    table: Annotated[InTensor, UINT8],
    scales: InTensor,
    zeros: Annotated[MaybeIn, UINT8],
    indices: AnyIn,
    out: OutTensor,
    block_size: Int,
    usual_zero: Int,
    *,
    dtype: DType,
    bits: int,
    per_byte: int,
    is_signed: bool,
) -> None:
    """out[n] = (table[indices[n]] - zeros) * scales, or zeros for an index that is out of range.

    A row of `out` is a multiple of the smallest block.
    """
    lanes, (count, width), (height, blocks) = SMALLEST_BLOCK, out.shape, scales.shape

    def code(byte: Value, position: Value) -> Value:
        low = byte.astype(INT32) >> position % per_byte * bits
        return low << 32 - bits >> 32 - bits if is_signed else low & 2**bits - 1

    for number, part in each_index(k, count, width // lanes):
        column = part * lanes
        index, decoded = indices[number].astype(INT64), k.variable(k.constant(0, dtype, lanes))
        with k.when((index >= -height) & (index < height)):
            row, block = (index < 0).where(index + height, index), column // block_size
            packed = table.pointer(row, column // per_byte).load(lanes // per_byte)
            spread = packed.shuffle([lane // per_byte for lane in range(lanes)])
            zero = k.variable(usual_zero.astype(INT32))
            with k.when(zeros.is_given):
                byte = zeros[row * ceiling_divide(blocks, per_byte) + block // per_byte]
                zero.value = code(byte, block.astype(INT32))
            centred = code(spread, k.constant(list(range(lanes)), INT32, lanes)) - zero.value
            decoded.value = centred.astype(dtype) * scales[row, block]
        out.pointer(number, column).store(decoded.value)


@lowers(GatherBlockQuantized)
def lower_block_gather(
    node: GatherBlockQuantized,
    context: LoweringContext,
    data: Entry,
    indices: Entry,
    scales: Entry,
    zero_points: Entry | None = None,
) -> Lowered:
    width = context.out.shape[-1] if data.rank == 2 else 1
    takes_rows = (node.gather_axis % 2, node.quantize_axis % 2) == (0, 1)
    require_dtype(scales, [FLOAT32])
    if is_float(data.dtype):
        decline_dtype(data.dtype, UINT8)
    if not takes_rows or width % SMALLEST_BLOCK:
        decline(f"its kernel takes only the rows of a matrix, in multiples of {SMALLEST_BLOCK}")
    count, height, block_size = math.prod(indices.shape), data.shape[0], node.block_size or width
    return gather_blocks(
        table=shaped(seen_as(data, UINT8), *data.shape),
        scales=shaped(scales, height, ceiling_divide(width, block_size)),
        zeros=None if zero_points is None else seen_as(zero_points, UINT8),
        indices=indices,
        out=shaped(context.out, count, width),
        block_size=block_size,
        usual_zero=node.usual_zero(data.dtype),
        dtype=FLOAT32,
        bits=node.bits if data.dtype == UINT8 else 4,
        per_byte=node.codes_per_element(data.dtype),
        is_signed=data.dtype == INT4,
        work=4 * count * width,
    )
