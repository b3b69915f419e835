"""Loops over outer axes: one kernel repeats any other with its pointers moved."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import Code, Int, InTensor, OutTensor, Strides, Words
from dataflow.native.jit.calls import Call, Strided, strides_of
from dataflow.native.jit.kernel import kernel
from tensor_map.dtypes import INT64
from tensor_map.sizes.recording import allows_shortcut

InMatrix: TypeAlias = Annotated[InTensor, Strides(2)]
OutMatrix: TypeAlias = Annotated[OutTensor, Strides(2)]

_MOST_ARGUMENTS = 128


class Axis(NamedTuple):
    size: int
    strides: Sequence[int]  # one for each operand


def broadcast_strides(shape: Sequence[int], target: Sequence[int]) -> list[int]:
    """One for each axis of `target`: zero along those that the tensor is repeated on."""
    missing = len(target) - len(shape)
    axes = zip(shape, target[missing:], strides_of(shape), strict=True)
    return [0] * missing + [
        0 if allows_shortcut(size, 1) or size != wanted else stride for size, wanted, stride in axes
    ]


def merge_axes(shape: Sequence[int], *strides: Sequence[int]) -> list[Axis]:
    """The fewest axes that visit the same elements in the same order."""
    axes: list[Axis] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if allows_shortcut(size, 1):
            continue
        if axes and allows_shortcut(axes[-1].strides, [step * size for step in steps]):
            size *= axes.pop().size
        axes.append(Axis(size, steps))
    return axes


def as_matrices(*operands: Strided) -> tuple[list[Axis], list[Strided]]:
    """For operands of one shape: the outer axes, to be `repeated`, and each one's last two."""
    axes = merge_axes(operands[0].shape, *(one.strides for one in operands))
    *outer, rows, columns = [Axis(1, [0] * len(operands))] * (2 - len(axes)) + axes
    return outer, [
        Strided(one.elements, (rows.size, columns.size), strides)
        for one, *strides in zip(operands, rows.strides, columns.strides, strict=True)
    ]


def repeated(call: Call, axes: Sequence[Axis], *moving: str) -> Call:
    """`call` at each index of `axes`. Their strides, in elements, move the pointers named."""
    positions = [position for name in moving for position in call.positions[name]]
    pointers: list[Any] = [call.arguments[position] for position in positions]
    itemsizes = [pointer.dtype.itemsize for pointer in pointers]
    repeat.compile_ahead()
    if not axes:
        return call
    assert len(call.arguments) <= _MOST_ARGUMENTS and not call.kernel.needs_lock
    count = math.prod(axis.size for axis in axes)
    described = []
    for size, strides in reversed(axes):
        described.append(size)
        described += [step * each for step, each in zip(strides, itemsizes, strict=True)]
    outer = repeat(
        inner=call.kernel,
        count=count,
        rank=len(axes),
        pointers=len(positions),
        length=len(call.arguments),
        given=[*call.arguments, *positions, *described],
        work=call.work * count,
    )
    given = len(outer.positions)  # where the inner call's words start, after one for each name
    return outer._replace(overwritable=[given + position for position in call.overwritable])


@kernel
def repeat(
    k: Builder, inner: Code, count: Int, rank: Int, pointers: Int, length: Int, given: Words
) -> None:
    """Calls `inner` `count` times, with some of its arguments moved along `rank` axes.

    `given` holds its `length` arguments, the positions of the `pointers` that move, and then for
    each axis, innermost first, its size and each pointer's stride in bytes.
    """
    moved, positions = k.local(INT64, _MOST_ARGUMENTS), given + length
    with k.loop(length) as which:
        moved[which] = given[which]
    splits = (count % k.parts == 0) | (count >= 8 * k.parts)  # otherwise the inner kernel shares
    first, stop = k.share(count)
    with k.loop(splits.where(first, 0), splits.where(stop, count)) as index:
        with k.loop(pointers) as which:
            moved[positions[which]] = given[positions[which]]
        rest = k.variable(index)
        with k.loop(rank) as number:
            axis = positions + (pointers + number * (pointers + 1))
            position = rest.value % axis[0]
            rest.value //= axis[0]
            with k.loop(pointers) as which:
                moved[positions[which]] += position * axis[which + 1]
        part, parts = splits.where(0, k.part), splits.where(1, k.parts)
        k.fail_if(k.call_address(inner, moved, part, parts) != 0)
