"""Reductions over adjacent axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import across, log_add_exp, maximum, minimum
from dataflow.native.context import FLOATS, Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Call
from dataflow.native.jit.compiler import legacy_kernel
from nodes.reduction.reductions import Reduce
from tensor_map.dtypes import INT32, INT64, DType
from tensor_map.entries import Entry


class Reduction(NamedTuple):
    identity: float = 0
    combine: Callable[[Value, Value], Value] = Value.__add__
    before: Callable[[Value], Value] = lambda x: x
    after: Callable[[Value, Value], Value] = lambda total, count: total


REDUCTIONS = {
    "ReduceL1": Reduction(before=abs),
    "ReduceL2": Reduction(before=lambda x: x * x, after=lambda total, _: total.apply("sqrt")),
    "ReduceLogSum": Reduction(after=lambda total, _: total.apply("log")),
    "ReduceLogSumExp": Reduction(-math.inf, log_add_exp),
    "ReduceMax": Reduction(-math.inf, maximum),
    "ReduceMean": Reduction(after=lambda total, count: total / count.astype(total.dtype)),
    "ReduceMin": Reduction(math.inf, minimum),
    "ReduceProd": Reduction(1, Value.__mul__),
    "ReduceSum": Reduction(),
    "ReduceSumSquare": Reduction(before=lambda x: x * x),
}
_ON_INTEGERS = ("ReduceL1", "ReduceProd", "ReduceSum", "ReduceSumSquare")
_BLOCK = 256  # terms that are summed on their own, so that rounding errors grow slowly


@legacy_kernel
def reduce_rows(k: Builder, op_type: str, dtype: DType) -> None:
    identity, combine, before, after = REDUCTIONS[op_type]
    (x, out), (rows, length, _) = k.pointers(dtype, 2), k.integers(3)
    lanes = k.target.lanes(dtype)
    with k.loop(*k.share(rows)) as row:
        total = k.variable(k.constant(identity, dtype, lanes))
        with k.loop(0, length, _BLOCK * lanes) as first:
            block = k.variable(k.constant(identity, dtype, lanes))
            for chunk in k.chunks((first + _BLOCK * lanes).at_most(length), lanes, first):
                block.value = combine(block.value, before(chunk.load(x + row * length, identity)))
            total.value = combine(total.value, block.value)
        out[row] = after(across(total.value, combine), length)


@legacy_kernel
def reduce_columns(k: Builder, op_type: str, dtype: DType) -> None:
    identity, combine, before, after = REDUCTIONS[op_type]
    (x, out), (outer, length, inner) = k.pointers(dtype, 2), k.integers(3)
    lanes = k.target.lanes(dtype)
    with k.loop(*k.share(outer)) as index:
        for chunk in k.chunks(inner, lanes):
            total = k.variable(k.constant(identity, dtype, lanes))
            with k.loop(0, length, _BLOCK) as first:
                block = k.variable(k.constant(identity, dtype, lanes))
                with k.loop(first, (first + _BLOCK).at_most(length)) as row:
                    terms = before(chunk.load(x + (index * length + row) * inner))
                    block.value = combine(block.value, terms)
                total.value = combine(total.value, block.value)
            chunk.store(out + index * inner, after(total.value, length))


def is_always_one(entry: Entry, axes: range) -> bool:
    varies = entry.varies
    return all(entry.shape[axis] == 1 and not varies[axis] for axis in axes)


def reduction_call(op_type: str, x: Entry, axes: range, out: Entry) -> Call:
    choice = reduce_rows if is_always_one(x, range(axes.stop, x.rank)) else reduce_columns
    parts = (x.shape[: axes.start], x.shape[axes.start : axes.stop], x.shape[axes.stop :])
    return choice(op_type, x.dtype)(x, out, *map(math.prod, parts), work=8 * x.size)


@lowers(Reduce)
def lower_reduce(
    node: Reduce, context: LoweringContext, x: Entry, axes: Entry | None = None
) -> Lowered:
    exact = x.dtype in (INT32, INT64) and node.op_type in _ON_INTEGERS
    if node.op_type not in REDUCTIONS or not (x.dtype in FLOATS or exact):
        return None
    reduced = node.reduced_axes(x.rank, None if axes is None else axes.tensor) or ()
    span = range(reduced[0], reduced[-1] + 1) if reduced else range(0)
    if any(x.shape[axis] != 1 for axis in span if axis not in reduced):
        return None
    return reduction_call(node.op_type, x, span, context.out)
