"""The shapes under which lowerings give their entries to a kernel's `Tensor` parameters."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from dataflow.native.codegen.tensors import FEW
from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Inside, Shaped
from tensor_map.dtypes import Array, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.specs import TensorSpec


def shaped(elements: Entry | Inside | Array, *shape: int) -> Shaped:
    """Every size is an argument, so one variant serves all shapes."""
    return Shaped(elements, shape, (None,) * len(shape))


def grouped(x: Entry, *cuts: int) -> Shaped:
    """With one axis for each run of axes between the cuts: `grouped(x, -1)` is a matrix of rows."""
    bounds = itertools.pairwise([0, *cuts, x.rank])
    return shaped(x, *(math.prod(x.shape[first:stop]) for first, stop in bounds))


def around(x: Entry, first: int, stop: int | None = None) -> Shaped:
    """[outer, length, inner]: before, in and after some adjacent axes, or the one axis `first`.

    An `inner` that is few for all inputs is fixed, so that `each` can look for a longer axis.
    """
    stop = first + 1 if stop is None else stop
    return grouped(x, first, stop)._replace(fixed=(None, None, few_along(x, range(stop, x.rank))))


def lines_of(x: Entry, first: int, stop: int | None = None) -> Shaped:
    """Like `around`, for `each_line`, which also has a way for lines that are always short."""
    stop = first + 1 if stop is None else stop
    lines, length = around(x, first, stop), few_along(x, range(first, stop))
    if lines.fixed[2] is None or length == 1:
        return lines
    return lines._replace(fixed=(None, length, lines.fixed[2]))


def reduced(lines: Shaped, out: Entry) -> Shaped:
    """`out`, with one element for each of the lines."""
    outer, _, inner = lines.shape
    return Shaped(out, (outer, 1, inner), (None, 1, lines.fixed[2]))


def scratch_like(
    context: LoweringContext, x: Entry, axes: Sequence[int], out: Entry, dtype: DType | None = None
) -> Entry:
    """Room for `x` with the sizes of `out` along some axes. It knows which sizes are fixed."""

    def mixed(own: Sequence[Any], others: Sequence[Any]) -> list[Any]:
        return [others[axis] if axis in axes else size for axis, size in enumerate(own)]

    scratch = context.scratch(mixed(x.shape, out.shape), x.dtype if dtype is None else dtype)
    own, others = x.symbolic_spec, out.symbolic_spec
    if isinstance(own, TensorSpec) and isinstance(others, TensorSpec) and own.rank == others.rank:
        scratch.symbolic_spec = own.with_shape(mixed(own.shape, others.shape))
    return scratch


def is_always_one(x: Entry, axes: range) -> bool:
    """Whether these axes have size 1 for every input."""
    return few_along(x, axes) == 1


def few_along(x: Entry, axes: range) -> int | None:
    """The count of elements along these axes, if it is at most `FEW` and is so for every input."""
    varies = x.varies
    if any(varies[axis] for axis in axes):
        return None
    count = math.prod(x.shape[axis] for axis in axes)
    return next((few for few in range(1, FEW + 1) if count == few), None)
