"""The nodes that only plans add: transfers, refusals, and the parts of a loop."""

from __future__ import annotations

from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, InTensor, Out, OutTensor
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline
from dataflow.native.jit.calls import Inside
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.objects import take_references
from dataflow.native.kernels.shapes import grouped, shaped
from dataflow.planning.own_nodes import CopyItem, CountIteration, Refusal, Transfer
from tensor_map.dtypes import BOOL, INT64, STRING, UINT8
from tensor_map.memory.entries import Entry


@kernel
def refuse(k: Builder) -> None:
    """Fails, so that the NumPy step is run to say why."""
    k.fail()


@lowers(Refusal)
def lower_refusal(node: Refusal, context: LoweringContext) -> Lowered:
    return refuse()


@kernel
def transfer(
    k: Builder, source: Annotated[In, UINT8], target: Annotated[Out, UINT8], nbytes: Int
) -> None:
    """target[:nbytes] = source[:nbytes]"""
    k.copy(target, source, nbytes)


@lowers(Transfer, takes_objects=True)
def lower_transfer(node: Transfer, context: LoweringContext, x: Entry) -> Lowered:
    if not x.is_tensor:
        decline("it moves a sequence, a map or an optional")
    if x.dtype == STRING:
        return take_references(pointers=Inside(x, seen_as=INT64), out=context.out, count=x.size)
    return transfer(source=_bytes(x), target=_bytes(context.out), nbytes=x.tensor.nbytes)


@kernel
def count_iteration(
    k: Builder,
    limit: Annotated[In, INT64],
    condition: Annotated[In, BOOL],
    previous: Annotated[In, INT64],
    counter: Annotated[Out, INT64],
    goes_on: Annotated[Out, BOOL],
) -> None:
    """counter = previous + 1; goes_on = condition and counter < limit"""
    counter[0] = previous[0] + 1
    goes_on[0] = condition[0] & (counter[0] < limit[0])


@lowers(CountIteration)
def lower_turn_count(
    node: CountIteration, context: LoweringContext, limit: Entry, condition: Entry, previous: Entry
) -> Lowered:
    counter, goes_on = context.outputs
    return count_iteration(
        limit=limit, condition=condition, previous=previous, counter=counter, goes_on=goes_on
    )


@kernel
def copy_item(
    k: Builder,
    source: Annotated[InTensor, UINT8],
    target: Annotated[OutTensor, UINT8],
    counter: Annotated[In, INT64],
    backward: Int,
    puts: Int,
) -> None:
    """Between an item, [outer, 1, bytes], and its place in the whole, [outer, length, bytes].

    The whole is the target if it `puts`, and else the source. The counter is below its length.
    """
    outer, _, nbytes = source.shape
    length = (puts != 0).where(target.shape[1], source.shape[1])
    index = (backward != 0).where(length - 1 - counter[0], counter[0])
    read, written = (puts != 0).where(0, index), (puts != 0).where(index, 0)
    with k.loop(outer) as row:
        k.copy(target.pointer(row, written), source.pointer(row, read), nbytes)


@lowers(CopyItem, takes_empty=True)
def lower_copy_item(node: CopyItem, context: LoweringContext, x: Entry, counter: Entry) -> Lowered:
    outer, length, inner = grouped(context.out if node.puts else x, node.axis, node.axis + 1).shape
    nbytes = inner * x.dtype.itemsize
    return copy_item(
        source=shaped(_bytes(x), outer, 1 if node.puts else length, nbytes),
        target=shaped(_bytes(context.out), outer, length if node.puts else 1, nbytes),
        counter=counter,
        backward=node.backward,
        puts=node.puts,
    )


def _bytes(entry: Entry) -> Inside:
    return Inside(entry, seen_as=UINT8)
