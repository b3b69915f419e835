"""Gather, GatherElements, GatherND, ReverseSequence, and an item of a sequence."""

from __future__ import annotations

import math
from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import (
    AnyIn,
    AnyTensor,
    Int,
    InTensor,
    Out,
    OutTensor,
    Strides,
    Words,
)
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.calls import Call, Strided, strides_of
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.objects import moving_text
from dataflow.native.kernels.shapes import grouped, shaped
from dataflow.native.kernels.strides import repeated
from dataflow.native.kernels.tensor.bits import required_bits, seen_as
from dataflow.native.kernels.tensor.copies import strided_copy
from dataflow.native.kernels.tensor.indices import (
    SHORTEST_RUN,
    IndexMatrix,
    as_grid,
    by_elements,
    by_tuples,
    checked_index,
    indexed_slice,
)
from nodes.fused.picking import PickItem
from nodes.tensor.gather import Gather, GatherElements, GatherND, ReverseSequence
from tensor_map.dtypes import INT32, INT64, UINT8, DType
from tensor_map.memory.entries import Entry

_WORK_PER_ELEMENT = 4


@kernel
def gather(
    k: Builder,
    data: Annotated[InTensor, UINT8],
    indices: AnyTensor,
    out: Annotated[OutTensor, UINT8],
) -> None:
    """out[outer, position, :] = data[outer, indices[position], :], where the last axis is bytes."""
    outers, size, nbytes = data.shape
    some_outers, positions = k.share_matrix(outers, indices.shape[0], outers >= k.parts)
    is_word = (nbytes == 1) | (nbytes == 4) | (nbytes == 8)
    for word in (UINT8, INT32, INT64, None):
        with (
            k.when(~is_word if word is None else nbytes == word.itemsize),
            k.loop(*some_outers) as outer,
        ):
            source, target = (_row(one, outer, word) for one in (data, out))
            with k.loop(*positions) as position:
                index = checked_index(k, indices[position], size)
                if word is None:
                    k.copy(target + position * nbytes, source + index * nbytes, nbytes)
                else:
                    target[position] = source[index]


def _row(x: Tensor, outer: Value, word: DType | None) -> Pointer:
    """x[outer], as bytes, or as words that each hold all of the last axis."""
    return x.pointer(outer) if word is None else x.start.view(word) + outer * x.shape[1]


def gather_call(data: Entry, axis: int, indices: Entry, out: Entry) -> Call:
    outer, size, inner = grouped(data, axis, axis + 1).shape
    nbytes = inner * data.dtype.itemsize
    return gather(
        data=shaped(seen_as(data, UINT8), outer, size, nbytes),
        indices=grouped(indices),
        out=shaped(seen_as(out, UINT8), outer, indices.size, nbytes),
        work=_WORK_PER_ELEMENT * out.size,
    )


@lowers(Gather, takes_objects=True)
@moving_text
def lower_gather(node: Gather, context: LoweringContext, data: Entry, indices: Entry) -> Lowered:
    require_dtype(indices, (INT32, INT64))
    return gather_call(data, node.axis % data.rank, indices, context.out)


@kernel
def gather_elements(
    k: Builder,
    data: Annotated[InTensor, Strides(3)],
    indices: IndexMatrix,
    listed: Annotated[OutTensor, Strides(2, is_adjacent=True)],
    *,
    dtype: DType,
) -> None:
    for row, column in each_index(k, *listed.shape):
        index = checked_index(k, indices[row, column], data.shape[2])
        listed[row, column] = data[row, column, index]


@lowers(GatherElements)
def lower_gather_elements(
    node: GatherElements, context: LoweringContext, data: Entry, indices: Entry
) -> Lowered:
    dtype = required_bits(data.dtype)
    outer, operands = by_elements(data, indices, context.out, node.axis, dtype)
    work = _WORK_PER_ELEMENT * math.prod(operands["listed"].shape)
    return repeated(gather_elements(**operands, dtype=dtype, work=work), outer, *operands)


@kernel
def gather_tuples(
    k: Builder, data: InTensor, indices: AnyTensor, listed: OutTensor, *, dtype: DType
) -> None:
    samples, count, inner = listed.shape
    for sample, number in each_index(k, samples, count):
        source = indexed_slice(data, indices, sample, number)
        for is_long in k.either(inner >= SHORTEST_RUN):
            if is_long:
                k.copy(listed.pointer(sample, number), source.start, inner)
            else:
                with k.loop(inner) as offset:
                    listed[sample, number, offset] = source[offset]


@lowers(GatherND)
def lower_gather_tuples(
    node: GatherND, context: LoweringContext, data: Entry, indices: Entry
) -> Lowered:
    dtype, out = required_bits(data.dtype), context.out
    if data.shape[: node.batch_dims] != indices.shape[: node.batch_dims]:
        decline("one batch of its data serves several of its indices")
    if not node.batch_dims and (grid := as_grid(data, indices)):
        return strided_copy(data.dtype, grid.shape, grid.elements, grid.strides, out)
    operands = by_tuples(data, indices, out, node.batch_dims, dtype)
    return gather_tuples(**operands, dtype=dtype, work=_WORK_PER_ELEMENT * out.size)


@kernel
def reverse_starts(
    k: Builder,
    x: Annotated[InTensor, Strides(3, is_adjacent=True)],
    lengths: AnyTensor,
    out: Annotated[OutTensor, Strides(3, is_adjacent=True)],
    *,
    dtype: DType,
) -> None:
    """Of x[time, sample, :], it reverses each sample's first `lengths[sample]` times."""
    times, samples, _ = out.shape
    for time, sample in each_index(k, times, samples):
        length = lengths[sample].astype(INT64)
        k.fail_if((length < 0) | (length > times))
        origin = (time < length).where(length - 1 - time, time)
        for features in out.chunks():
            out[time, sample, features] = x[origin, sample, features]


@lowers(ReverseSequence)
def lower_reverse_sequence(
    node: ReverseSequence, context: LoweringContext, x: Entry, lengths: Entry
) -> Lowered:
    require_dtype(lengths, (INT32, INT64))
    dtype, shape = required_bits(x.dtype), grouped(x, 1, 2).shape
    order = (node.time_axis, node.batch_axis, 2)
    source, out = (
        Strided(seen_as(one, dtype), shape, strides_of(shape)).transposed(order)
        for one in (x, context.out)
    )
    work = _WORK_PER_ELEMENT * x.size
    return reverse_starts(x=source, lengths=lengths, out=out, dtype=dtype, work=work)


@kernel
def pick_item(
    k: Builder, position: AnyIn, out: Annotated[Out, UINT8], nbytes: Int, count: Int, items: Words
) -> None:
    k.copy(out, Pointer.at(items[checked_index(k, position[0], count)], UINT8), nbytes)


@lowers(PickItem)
def lower_pick(node: PickItem, context: LoweringContext, position: Entry, *items: Entry) -> Lowered:
    """An item of another shape is not at the plan's position. None is read past its end even so."""
    out = context.out
    fitting = next(item for item in items if item.tensor == out.tensor)
    return pick_item(
        position=position,
        out=seen_as(out, UINT8),
        nbytes=out.tensor.nbytes,
        count=len(items),
        items=[item if item.tensor == out.tensor else fitting for item in items],
    )
