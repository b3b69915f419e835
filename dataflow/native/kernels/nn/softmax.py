"""Softmax, LogSoftmax and Hardmax."""

from __future__ import annotations

import math

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.lines import At, each_line
from dataflow.native.codegen.parameters import InTensor, OutTensor, Overwritable
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import across, exp, log_of_one_plus
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.reduction.argmax import first_extreme
from dataflow.native.kernels.shapes import lines_of
from nodes.nn.softmax import FlatteningSoftmax, Softmax
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry

_ROWS_AT_ONCE = 4
_WORK_PER_ELEMENT = 24


@kernel
def softmax(k: Builder, x: Overwritable[InTensor], out: OutTensor, *, dtype: DType) -> None:
    """exp(x) / sum(exp(x)), along each x[outer, :, inner]."""
    if x.fixed[1:] == (None, 1):
        with k.when(x.shape[1] <= x.lanes):
            _rows_of_one_vector(k, x, out)
            k.return_(0)
    for line in each_line(k, x):
        peak = line.fold(lambda at: x[at], Value.at_least, -math.inf)

        def power(at: At) -> Value:
            out[at] = value = exp(x[at] - peak, may_overflow=False)
            return value

        factor = 1 / line.sum(power).astype(dtype)
        for at in line:
            out[at] *= factor


def _rows_of_one_vector(k: Builder, x: Tensor, out: Tensor) -> None:
    """Several are read before any is written: a load waits for a masked store that it overlaps."""
    (rows, length, _), lanes = x.shape, x.lanes
    first, stop = k.share(rows)
    with k.loop(first, stop, _ROWS_AT_ONCE) as top:
        places = [
            At(
                row,
                Chunk(k.constant(0), lanes, k.first_lanes((row < stop).where(length, 0), lanes)),
                0,
            )
            for row in (top + n for n in range(_ROWS_AT_ONCE))
        ]
        lines = [at.position.only(x[at], -math.inf) for at in places]
        for at, line in zip(places, lines, strict=True):
            powers = exp(line - across(line, Value.at_least), may_overflow=False)
            out[at] = powers * (1 / across(powers))


@kernel
def log_softmax(k: Builder, x: Overwritable[InTensor], out: OutTensor, *, dtype: DType) -> None:
    """x - log(sum(exp(x))). The peaks are counted apart, or their 1 would swallow small terms."""
    for line in each_line(k, x):
        peak = line.fold(lambda at: x[at], Value.at_least, -math.inf)

        def power_below_peak(at: At) -> Value:
            shifted = x[at] - peak
            return (shifted == 0).where(0, exp(shifted, may_overflow=False))

        powers, peaks = line.sums(power_below_peak, lambda at: (x[at] == peak).astype(dtype))
        logarithm = log_of_one_plus((powers + (peaks - 1)).astype(dtype))
        for at in line:
            out[at] = x[at] - peak - logarithm


@kernel
def hardmax(k: Builder, x: Overwritable[InTensor], out: OutTensor, *, dtype: DType) -> None:
    """1 where each x[outer, :, inner] is first greatest, and 0 elsewhere."""
    for line in each_line(k, x, side_by_side=1):
        winner = first_extreme(x, line)
        if line.lanes == 1:
            for at in line:
                out[at] = 0
            out[line.at(winner)] = 1
        else:
            with k.loop(line.length) as position:
                out[line.at(position)] = (winner == position).astype(dtype)


@lowers(Softmax, FlatteningSoftmax)
def lower_softmax(node: Softmax, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, FLOATS)
    axis = node.axis % x.rank
    lines = lines_of(x, axis, x.rank if isinstance(node, FlatteningSoftmax) else axis + 1)
    chosen = {"Softmax": softmax, "LogSoftmax": log_softmax, "Hardmax": hardmax}[node.op_type]
    return chosen(
        x=lines, out=lines.of(context.out), dtype=x.dtype, work=x.size * _WORK_PER_ELEMENT
    )
