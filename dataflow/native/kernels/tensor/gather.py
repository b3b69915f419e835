"""Gather."""

from __future__ import annotations

from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import AnyTensor, InTensor, OutTensor
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.objects import moving_text
from dataflow.native.kernels.shapes import grouped, shaped
from dataflow.native.kernels.tensor.bits import seen_as
from nodes.tensor.gather import Gather
from tensor_map.dtypes import INT32, INT64, UINT8, DType
from tensor_map.memory.entries import Entry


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
        work=4 * out.size,
    )


@lowers(Gather, takes_objects=True)
@moving_text
def lower_gather(node: Gather, context: LoweringContext, data: Entry, indices: Entry) -> Lowered:
    require_dtype(indices, (INT32, INT64))
    return gather_call(data, node.axis % data.rank, indices, context.out)
