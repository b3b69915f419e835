"""ArgMax and ArgMin."""

from __future__ import annotations

from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import (
    In,
    Out,
)
from dataflow.native.codegen.values import Operand, Pointer, Value
from dataflow.native.codegen.vector_math import across, maximum, minimum
from dataflow.native.context import NUMBERS, Lowered, LoweringContext, lowers
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.reduction.lines import Extents, extents_of
from nodes.reduction.argmax import ArgExtreme
from tensor_map.dtypes import INT64, DType
from tensor_map.entries import Entry

_LONG = 64  # elements of a row that is worth reading twice, in vectors


def position_of_extreme(
    k: Builder, x: Pointer, count: Value, stride: Operand = 1, least: bool = False
) -> Value:
    """The first position of the greatest of `count` elements, or of the least. NaN beats all."""
    best, position = k.variable(x[0]), k.variable(0)
    with k.loop(1, count) as index:
        met, held = x[index * stride], best.value
        beats = ~(met >= held if least else met <= held) & (held == held)
        best.value, position.value = beats.where(met, held), beats.where(index, position.value)
    return position.value


@kernel
def arg_extreme(
    k: Builder,
    x: In,
    out: Annotated[Out, INT64],
    extents: Extents,
    *,
    dtype: DType,
    least: bool,
    backwards: bool,
) -> None:
    """out[outer, inner] = where x[outer, :, inner] is greatest: first, or `backwards` last."""
    outer, length, inner = extents.outer, extents.length, extents.inner
    lanes = k.target.lanes(dtype)
    with k.loop(*k.share(outer)) as block, k.loop(inner) as column:
        line = x + (block * length * inner + column)
        first, count = k.variable(0), k.variable(length)
        if dtype.kind == "f" and not backwards:
            with k.when((inner == 1) & (length >= _LONG)):
                first.value = _vector_with_extreme(k, line, length, least)
                count.value = k.constant(lanes)
        if backwards:
            found = length - 1
            found -= position_of_extreme(k, line + found * inner, length, -inner, least)
        else:
            found = first.value
            found += position_of_extreme(k, line + found, count.value, inner, least)
        out[block * inner + column] = found


def _vector_with_extreme(k: Builder, line: Pointer, length: Value, least: bool) -> Value:
    """Where the first vector that holds the extreme starts. The last may overlap its neighbour."""
    lanes, combine = k.target.lanes(line.dtype), minimum if least else maximum
    last = length - lanes
    extremes = k.variable((line + last).load(lanes))
    with k.loop(0, last, 4 * lanes) as start:
        a, b, c, d = ((line + (start + n * lanes).at_most(last)).load(lanes) for n in range(4))
        extremes.value = combine(extremes.value, combine(combine(a, b), combine(c, d)))
    extreme, position = across(extremes.value, combine), k.variable(0)

    def is_elsewhere() -> Value:
        met = (line + position.value).load(lanes)
        return ~across((met == extreme) | (met != met), Value.__or__) & (position.value < last)

    with k.while_(is_elsewhere):
        position.value = (position.value + lanes).at_most(last)
    return position.value


@lowers(ArgExtreme)
def lower_arg_extreme(node: ArgExtreme, context: LoweringContext, data: Entry) -> Lowered:
    if data.dtype not in NUMBERS:
        return None
    axis = node.axis % data.rank
    return arg_extreme(
        x=data,
        out=context.out,
        extents=extents_of(data.shape, range(axis, axis + 1)),
        dtype=data.dtype,
        least=node.op_type == "ArgMin",
        backwards=node.select_last_index,
        work=8 * data.size,
    )
