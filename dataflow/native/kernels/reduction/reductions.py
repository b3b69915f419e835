"""The Reduce family. Each run of adjacent axes is one call."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS, NUMBERS
from dataflow.native.codegen.lines import At, Line, each_line
from dataflow.native.codegen.parameters import AnyTensor, Int, InTensor, OutTensor
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import exp, log
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, decline_dtype, decline_empty
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.fused.members import lower_members
from dataflow.native.kernels.shapes import is_always_one, lines_of, reduced
from nodes.fused.members import NarrowSum
from nodes.reduction.reductions import Reduce, extremes_of
from tensor_map.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from tensor_map.memory.entries import Entry

_WORK_PER_ELEMENT = 8


def sum_of_sizes(line: Line, x: Tensor) -> Value:
    return line.sum(lambda at: abs(x[at]))


def sum_of_squares(line: Line, x: Tensor) -> Value:
    return line.sum(lambda at: x[at] ** 2)


def _sum(line: Line, x: Tensor) -> Value:
    return line.sum(lambda at: x[at])


def _widest(dtype: DType) -> DType:
    return {"f": FLOAT64, "u": np.dtype(np.uint64)}.get(dtype.kind, INT64)


def _mean(line: Line, x: Tensor) -> Value:
    """Exact for equal elements, since a model may go on to subtract it from them."""
    wide = _widest(x.dtype)
    return line.sum(lambda at: x[at].astype(wide), wide) / line.length.astype(wide)


def _integer_mean(line: Line, x: Tensor) -> Value:
    wide = _widest(x.dtype)
    return line.sum(lambda at: x[at].astype(wide), wide) // line.length.astype(wide)


def _product(line: Line, x: Tensor) -> Value:
    wide = FLOAT64 if x.dtype in FLOATS else x.dtype
    return line.fold(lambda at: x[at].astype(wide), Value.__mul__, 1, wide)


def _extreme(line: Line, x: Tensor, greatest: bool) -> Value:
    """Floats are compared as integers in the same order, with NaN beyond all. That is quicker."""
    combine, start = (Value.at_least, 0) if greatest else (Value.at_most, 1)
    if x.dtype not in FLOATS:
        return line.fold(lambda at: x[at], combine, extremes_of(x.dtype)[start])
    integers = np.dtype(f"i{x.dtype.itemsize}")
    limits: tuple[int, int] = extremes_of(integers)

    def flip_negative(bits: Value) -> Value:
        return bits ^ (bits >> 8 * integers.itemsize - 1 & limits[1])

    def key(at: At) -> Value:
        value = x[at]
        return (value != value).where(limits[1 - start], flip_negative(value.view(integers)))

    return flip_negative(line.fold(key, combine, limits[start], integers)).view(x.dtype)


def _log_sum_exp(line: Line, x: Tensor) -> Value:
    peak = _extreme(line, x, greatest=True)
    peak = (abs(peak) < math.inf).where(peak, 0)
    total = line.sum(lambda at: exp(x[at] - peak))
    return log(total) + peak.astype(FLOAT64)


def _root_mean_square(line: Line, x: Tensor) -> Value:
    return (sum_of_squares(line, x) / line.length.astype(FLOAT64)).apply("sqrt")


_ON_FLOATS: dict[str, Callable[[Line, Tensor], Value]] = {
    "ReduceL1": sum_of_sizes,
    "ReduceL2": lambda line, x: sum_of_squares(line, x).apply("sqrt"),
    "ReduceLogSum": lambda line, x: log(_sum(line, x)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": functools.partial(_extreme, greatest=True),
    "ReduceMean": _mean,
    "ReduceMin": functools.partial(_extreme, greatest=False),
    "ReduceProd": _product,
    "ReduceSum": _sum,
    "ReduceSumSquare": sum_of_squares,
    "RootMeanSquare": _root_mean_square,
}
_SUMS = ("ReduceL1", "ReduceL2", "ReduceSum", "ReduceSumSquare")  # of nothing, zero
_ON_BOOLS = {name: _ON_FLOATS[name] for name in ("ReduceMax", "ReduceMin")}
_ON_INTEGERS = _ON_BOOLS | {
    "ReduceL1": sum_of_sizes,
    "ReduceMean": _integer_mean,
    "ReduceProd": _product,
    "ReduceSum": _sum,
    "ReduceSumSquare": sum_of_squares,
}


def _reductions_of(dtype: DType) -> dict[str, Callable[[Line, Tensor], Value]]:
    return _ON_FLOATS if dtype in FLOATS else _ON_BOOLS if dtype == BOOL else _ON_INTEGERS


@kernel
def reduce(k: Builder, x: InTensor, out: OutTensor, *, op_type: str, dtype: DType) -> None:
    """out[outer, 0, inner] = the reduction of x[outer, :, inner]."""
    for line in each_line(k, x):
        out[line.result] = _reductions_of(dtype)[op_type](line, x).astype(dtype)


def reduction_call(op_type: str, x: Entry, axes: range, out: Entry) -> Call:
    lines, work = lines_of(x, axes.start, axes.stop), _WORK_PER_ELEMENT * x.size
    return reduce(x=lines, out=reduced(lines, out), op_type=op_type, dtype=x.dtype, work=work)


def reduction_calls(
    op_type: str, context: LoweringContext, x: Entry, axes: Sequence[int], out: Entry
) -> list[Call]:
    """Over any axes, which are in order: the last run of them first."""
    runs = _adjacent_runs(x, axes)
    calls, source, shape = [], x, list(x.shape)
    for run in reversed(runs):
        is_first, is_last = run is runs[-1], run is runs[0]
        sums = (op_type == "ReduceSumSquare" and not is_first) or (
            op_type == "ReduceLogSum" and not is_last
        )
        shape[run.start : run.stop] = [1] * len(run)
        target = out if is_last else context.scratch(shape, x.dtype)
        calls.append(reduction_call("ReduceSum" if sums else op_type, source, run, target))
        source = target
    return calls


def _adjacent_runs(x: Entry, axes: Sequence[int]) -> list[range]:
    runs: list[range] = []
    for axis in axes:
        joins = runs and is_always_one(x, range(runs[-1].stop, axis))
        runs.append(range(runs.pop().start if joins else axis, axis + 1))
    return runs or [range(0)]


@lowers(Reduce, takes_empty=True)
def lower_reduce(
    node: Reduce, context: LoweringContext, x: Entry, axes: Entry | None = None
) -> Lowered:
    if x.dtype not in NUMBERS or node.op_type not in _reductions_of(x.dtype):
        decline_dtype(x.dtype)
    along = node.reduced_axes(x.rank, None if axes is None else axes.tensor) or ()
    if x.size == 0 and node.op_type not in _SUMS:
        decline_empty()
    rounds = node.op_type == "ReduceMean" and x.dtype not in FLOATS
    if rounds and len(_adjacent_runs(x, along)) > 1:
        decline("it takes a mean of integers over axes that are not adjacent")
    return reduction_calls(node.op_type, context, x, along, context.out)


@kernel
def sum_bytes(k: Builder, x: AnyTensor, out: Annotated[OutTensor, FLOAT32], divisor: Int) -> None:
    """Exact, since `Line.sum` moves to float64 long before float32 would round."""
    for line in each_line(k, x):
        total = line.sum(lambda at: x[at].astype(FLOAT32), FLOAT32)
        out[line.result] = (total / divisor.astype(FLOAT64)).astype(FLOAT32)


@lowers(NarrowSum)
def lower_narrow_sum(
    node: NarrowSum, context: LoweringContext, x: Entry, axes: Entry | None = None
) -> Lowered:
    reduction = node.members[1]
    assert isinstance(reduction, Reduce)
    along = reduction.reduced_axes(x.rank, None if axes is None else axes.tensor) or ()
    run, *others = _adjacent_runs(x, along)
    if others:
        return lower_members(node, context, *filter(None, (x, axes)))
    lines = lines_of(x, run.start, run.stop)
    divisor = lines.shape[1] if reduction.op_type == "ReduceMean" else 1
    work = _WORK_PER_ELEMENT * x.size
    return sum_bytes(x=lines, out=reduced(lines, context.out), divisor=divisor, work=work)
