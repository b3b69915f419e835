"""ArgMax and ArgMin."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import NUMBERS
from dataflow.native.codegen.parameters import (
    In,
    Out,
)
from dataflow.native.codegen.values import Operand, Pointer, Value
from dataflow.native.codegen.vector_math import across, maximum, minimum
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.reduction.lines import Extents, each_line, extents_of, is_always_one
from nodes.reduction.argmax import ArgExtreme
from tensor_map.dtypes import INT64, DType
from tensor_map.entries import Entry

_LONG = 64  # elements of a row that is worth reading twice, in vectors


def position_of_extreme(
    k: Builder,
    x: Pointer,
    count: Value,
    stride: Operand = 1,
    least: bool = False,
    read: Callable[[Pointer], Value] = lambda place: place[0],
) -> Value:
    """The first position of the greatest of `count` elements, or of the least. NaN beats all."""
    best = k.variable(read(x))
    position = k.variable(k.constant(0, INT64, best.value.lanes))
    with k.loop(1, count) as index:
        met, held = read(x + index * stride), best.value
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
    by_rows: bool,
) -> None:
    """out[outer, inner] = where x[outer, :, inner] is greatest: first, or `backwards` last."""
    length, inner = extents.length, extents.inner
    for line in each_line(k, x, extents, by_rows, side_by_side=2):
        start, read = x + line.first, line.result._replace(start=k.constant(0)).load
        if backwards:
            last = start + (length - 1) * inner
            found = length - 1 - position_of_extreme(k, last, length, -inner, least, read)
        elif by_rows and dtype.kind == "f":
            first, count = k.variable(0), k.variable(length)
            with k.when(length >= _LONG):
                first.value = _vector_with_extreme(k, start, length, least)
                count.value = k.constant(k.target.lanes(dtype))
            found = first.value + position_of_extreme(k, start + first.value, count.value, 1, least)
        else:
            found = position_of_extreme(k, start, length, inner, least, read)
        line.result.store(out, found)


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
    require_dtype(data, NUMBERS)
    axis = node.axis % data.rank
    return arg_extreme(
        x=data,
        out=context.out,
        extents=extents_of(data.shape, range(axis, axis + 1)),
        dtype=data.dtype,
        least=node.op_type == "ArgMin",
        backwards=node.select_last_index,
        by_rows=is_always_one(data, range(axis + 1, data.rank)),
        work=8 * data.size,
    )
