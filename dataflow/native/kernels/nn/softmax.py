"""Softmax and LogSoftmax."""

from __future__ import annotations

import math
from collections.abc import Callable

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import across, exp
from dataflow.native.context import FLOATS, Lowered, LoweringContext, lowers
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.native.kernels.reduction.reductions import is_always_one
from nodes.nn.softmax import FlatteningSoftmax, Softmax
from tensor_map.dtypes import DType
from tensor_map.entries import Entry

_WORK_PER_ELEMENT = 24


class Normalizer:
    """Sums exp(x - peak). A logarithm counts the peaks apart: they would swallow small terms."""

    def __init__(self, k: Builder, dtype: DType, lanes: int, logarithm: bool) -> None:
        self.logarithm = logarithm
        self.total, self.peaks = (k.variable(k.constant(0, dtype, lanes)) for _ in range(2))

    def add(self, shifted: Value) -> Value:
        """Returns what `apply` is to be given for these elements."""
        powers = exp(shifted)
        if not self.logarithm:
            self.total.value += powers
            return powers
        self.total.value += (shifted == 0).where(0, powers)
        self.peaks.value += (shifted == 0).astype(shifted.dtype)
        return shifted

    def finish(self, combine: Callable[[Value], Value] = lambda lanes: lanes) -> None:
        total = combine(self.total.value)
        if self.logarithm:
            rest = total + (combine(self.peaks.value) - 1)
            whole = rest + 1
            self.factor = whole.apply("log") + (rest - (whole - 1)) / whole  # log1p(rest)
        else:
            self.factor = 1 / total

    def apply(self, stored: Value) -> Value:
        return stored - self.factor if self.logarithm else stored * self.factor


@legacy_kernel
def softmax_rows(k: Builder, dtype: DType, logarithm: bool) -> None:
    (x, out), (rows, length, _) = k.pointers(dtype, 2), k.integers(3)
    lanes = k.target.lanes(dtype)
    with k.loop(*k.share(rows)) as row:
        source, target = x + row * length, out + row * length
        peaks = k.variable(k.constant(-math.inf, dtype, lanes))
        for chunk in k.chunks(length, lanes):
            peaks.value = peaks.value.at_least(chunk.load(source, -math.inf))
        peak, sums = across(peaks.value, Value.at_least), Normalizer(k, dtype, lanes, logarithm)
        for chunk in k.chunks(length, lanes):
            chunk.store(target, sums.add(chunk.load(source, -math.inf) - peak))
        sums.finish(across)
        for chunk in k.chunks(length, lanes):
            chunk.store(target, sums.apply(chunk.load(target)))


@legacy_kernel
def softmax_columns(k: Builder, dtype: DType, logarithm: bool) -> None:
    (x, out), (outer, length, inner) = k.pointers(dtype, 2), k.integers(3)
    lanes = k.target.lanes(dtype)
    with k.loop(*k.share(outer)) as index:
        source, target = x + index * length * inner, out + index * length * inner
        for chunk in k.chunks(inner, lanes):
            peak = k.variable(k.constant(-math.inf, dtype, lanes))
            with k.loop(length) as row:
                peak.value = peak.value.at_least(chunk.load(source + row * inner))
            sums = Normalizer(k, dtype, lanes, logarithm)
            with k.loop(length) as row:
                shifted = chunk.load(source + row * inner) - peak.value
                chunk.store(target + row * inner, sums.add(shifted))
            sums.finish()
            with k.loop(length) as row:
                chunk.store(target + row * inner, sums.apply(chunk.load(target + row * inner)))


@lowers(Softmax, FlatteningSoftmax)
def lower_softmax(node: Softmax, context: LoweringContext, x: Entry) -> Lowered:
    if x.dtype not in FLOATS or node.op_type == "Hardmax":
        return None
    later = range(node.axis % x.rank + 1, x.rank)
    by_rows = isinstance(node, FlatteningSoftmax) or is_always_one(x, later)
    choice = (softmax_rows if by_rows else softmax_columns)(x.dtype, node.op_type == "LogSoftmax")
    return choice(x, context.out, *node.folded(x.shape), work=x.size * _WORK_PER_ELEMENT)
