"""ArgMax and ArgMin."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import NUMBERS
from dataflow.native.codegen.lines import Lengthwise, Line, each_line
from dataflow.native.codegen.parameters import InTensor, OutTensor
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Operand, Pointer, Value
from dataflow.native.codegen.vector_math import across, maximum, minimum
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import lines_of, reduced
from nodes.reduction.argmax import ArgExtreme
from tensor_map.dtypes import BOOL, INT64, DType
from tensor_map.memory.entries import Entry

_LONG = 64  # elements of a row that is worth reading twice, in vectors


def position_of_extreme(
    k: Builder, read: Callable[[Any], Value], count: Operand, least: bool = False
) -> Value:
    """The first position of the greatest of `count` elements, or of the least. NaN beats all."""
    best = k.variable(read(0))
    position = k.variable(k.constant(0, INT64, best.value.lanes))
    with k.loop(1, count) as index:
        met, held = read(index), best.value
        beats = ~(met >= held if least else met <= held) & (held == held)
        position.value = beats.where(index, position.value)
        # Not by `beats`, which the next comparison would then wait for.
        best.value = (met == met).where(held.at_most(met) if least else held.at_least(met), met)
    return position.value


def first_extreme(x: Tensor, line: Line, least: bool = False) -> Value:
    """In a long row, only the first vector that holds the extreme is searched one by one."""
    k = line.k
    first, count = k.variable(0), k.variable(line.length)
    if isinstance(line, Lengthwise) and line.lanes == 1 and x.dtype != BOOL:
        with k.when(line.length >= _LONG):
            first.value = _vector_with_extreme(k, x.pointer(line.outer), line.length, least)
            count.value = k.target.lanes(x.dtype)
    found = position_of_extreme(k, lambda n: x[line.at(first.value + n)], count.value, least)
    return found + first.value


def _last_extreme(x: Tensor, line: Line, least: bool) -> Value:
    last = line.length - 1
    return last - position_of_extreme(line.k, lambda n: x[line.at(last - n)], line.length, least)


@kernel
def arg_extreme(
    k: Builder,
    x: InTensor,
    out: Annotated[OutTensor, INT64],
    *,
    dtype: DType,
    least: bool,
    backwards: bool,
) -> None:
    """Where each x[outer, :, inner] is greatest, or `least`: first, or `backwards` last."""
    for line in each_line(k, x, side_by_side=2):
        out[line.result] = (_last_extreme if backwards else first_extreme)(x, line, least)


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
    lines = lines_of(data, node.axis % data.rank)
    return arg_extreme(
        x=lines,
        out=reduced(lines, context.out),
        dtype=data.dtype,
        least=node.op_type == "ArgMin",
        backwards=node.select_last_index,
        work=8 * data.size,
    )
