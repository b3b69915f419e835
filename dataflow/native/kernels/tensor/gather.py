"""Gather."""

from __future__ import annotations

from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import AnyIn, In, Int, Out
from dataflow.native.codegen.values import Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.objects import moving_text
from dataflow.native.kernels.reduction.lines import Extents, extents_of
from dataflow.native.kernels.tensor.bits import seen_as
from nodes.tensor.gather import Gather
from tensor_map.dtypes import INT32, INT64, UINT8
from tensor_map.entries import Entry


def wrapped_index(given: Value, size: Value) -> Value:
    """A negative index counts from the end."""
    index = given.astype(INT64)
    return (index < 0).where(index + size, index)


def checked_index(k: Builder, given: Value, size: Value) -> Value:
    """The kernel fails if it is out of range."""
    index = wrapped_index(given, size)
    k.fail_if((index < 0) | (index >= size))
    return index


@kernel
def gather(
    k: Builder,
    data: Annotated[In, UINT8],
    out: Annotated[Out, UINT8],
    indices: AnyIn,
    count: Int,
    extents: Extents,
) -> None:
    """out[outer, position, :] = data[outer, indices[position], :], where the last axis is bytes."""
    size, nbytes = extents.length, extents.inner
    blocks, positions = k.share_matrix(extents.outer, count, extents.outer >= k.parts)
    whole_words = (UINT8, INT32, INT64)
    is_word = (nbytes == 1) | (nbytes == 4) | (nbytes == 8)
    for dtype in (*whole_words, None):
        with (
            k.when(~is_word if dtype is None else nbytes == dtype.itemsize),
            k.loop(*blocks) as block,
            k.loop(*positions) as position,
        ):
            source = block * size + checked_index(k, indices[position], size)
            target = block * count + position
            if dtype is None:
                k.copy(out + target * nbytes, data + source * nbytes, nbytes)
            else:
                out.view(dtype)[target] = data.view(dtype)[source]


def gather_call(data: Entry, axis: int, indices: Entry, out: Entry) -> Call:
    return gather(
        data=seen_as(data, UINT8),
        out=seen_as(out, UINT8),
        indices=indices,
        count=indices.size,
        extents=extents_of((*data.shape, data.dtype.itemsize), range(axis, axis + 1)),
        work=4 * out.size,
    )


@lowers(Gather, takes_objects=True)
@moving_text
def lower_gather(node: Gather, context: LoweringContext, data: Entry, indices: Entry) -> Lowered:
    require_dtype(indices, (INT32, INT64))
    return gather_call(data, node.axis % data.rank, indices, context.out)
