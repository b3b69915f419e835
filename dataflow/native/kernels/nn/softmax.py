"""Softmax and LogSoftmax."""

from __future__ import annotations

import math

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.parameters import In, Out, Overwritable
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across, exp
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.reduction.lines import (
    Extents,
    Line,
    each_line,
    extents_of,
    is_always_one,
)
from nodes.nn.softmax import FlatteningSoftmax, Softmax
from tensor_map.dtypes import DType
from tensor_map.entries import Entry

_ROWS_AT_ONCE = 4
_WORK_PER_ELEMENT = 24


@kernel
def softmax(
    k: Builder,
    x: Overwritable[In],
    out: Out,
    extents: Extents,
    *,
    dtype: DType,
    logarithm: bool,
    by_rows: bool,
) -> None:
    """The softmax of each x[outer, :, inner], or its logarithm."""
    if by_rows and not logarithm:
        with k.when(extents.length <= k.target.lanes(dtype)):
            _short_rows(k, x, out, extents.outer, extents.length)
            k.return_(0)
    for line in each_line(k, x, extents, by_rows):
        peak = line.fold(lambda chunk: chunk.load(x), dtype, -math.inf, Value.at_least)
        (_log_probabilities if logarithm else _probabilities)(line, x, peak, out)


def _short_rows(k: Builder, x: Pointer, out: Pointer, rows: Value, length: Value) -> None:
    """Each row fits one vector. Several are read before any is written, since `out` may be `x`
    and a load waits for a masked store that it overlaps."""
    lanes, (first, stop) = k.target.lanes(x.dtype), k.share(rows)
    with k.loop(first, stop, _ROWS_AT_ONCE) as top:
        chunks = [
            Chunk(
                (top + n) * length, lanes, k.first_lanes((top + n < stop).where(length, 0), lanes)
            )
            for n in range(_ROWS_AT_ONCE)
        ]
        lines = [chunk.load(x, -math.inf) for chunk in chunks]
        for chunk, line in zip(chunks, lines, strict=True):
            powers = exp(line - across(line, Value.at_least), may_overflow=False)
            chunk.store(out, powers * (1 / across(powers)))


def _probabilities(line: Line, x: Pointer, peak: Value, out: Pointer) -> None:
    def stored_power(chunk: Chunk) -> Value:
        power = exp(chunk.load(x) - peak, may_overflow=False)
        chunk.store(out, power)
        return power

    factor = 1 / line.sum(x.dtype, stored_power).astype(x.dtype)
    for chunk in line.chunks():
        chunk.store(out, chunk.load(out) * factor)


def _log_probabilities(line: Line, x: Pointer, peak: Value, out: Pointer) -> None:
    """The peaks are counted apart from the sum, or their 1 would swallow small terms."""

    def power_below_peak(chunk: Chunk) -> Value:
        shifted = chunk.load(x) - peak
        return (shifted == 0).where(0, exp(shifted, may_overflow=False))

    def is_peak(chunk: Chunk) -> Value:
        return (chunk.load(x) == peak).astype(x.dtype)

    powers, peaks = line.sums(x.dtype, power_below_peak, is_peak)
    rest = (powers + (peaks - 1)).astype(x.dtype)
    whole = rest + 1
    logarithm = whole.apply("log") + (rest - (whole - 1)) / whole  # log1p(rest)
    for chunk in line.chunks():
        chunk.store(out, chunk.load(x) - peak - logarithm)


@lowers(Softmax, FlatteningSoftmax)
def lower_softmax(node: Softmax, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, FLOATS)
    if node.op_type == "Hardmax":
        decline("there is no kernel for Hardmax")
    axis = node.axis % x.rank
    axes = range(axis, x.rank if isinstance(node, FlatteningSoftmax) else axis + 1)
    return softmax(
        x=x,
        out=context.out,
        extents=extents_of(x.shape, axes),
        dtype=x.dtype,
        logarithm=node.op_type == "LogSoftmax",
        by_rows=is_always_one(x, range(axes.stop, x.rank)),
        work=x.size * _WORK_PER_ELEMENT,
    )
