"""Softmax and LogSoftmax."""

from __future__ import annotations

import math

from dataflow.native.builder import Builder
from dataflow.native.compiler import kernel
from dataflow.native.kernels.reductions import is_always_one
from dataflow.native.site import FLOATS, Lowered, Site, lowers
from dataflow.native.values import Value
from dataflow.native.vector_math import across, exp
from nodes.softmax import FlatteningSoftmax, Softmax
from tensor_map.dtypes import DType
from tensor_map.entries import Entry

_WORK_PER_ELEMENT = 24


@kernel
def softmax_rows(k: Builder, dtype: DType, logarithm: bool) -> None:
    (x, out), (rows, length, _) = k.pointers(dtype, 2), k.integers(3)
    lanes = k.target.lanes(dtype)
    with k.loop(*k.share(rows)) as row:
        source, target = x + row * length, out + row * length
        peaks = k.variable(k.constant(-math.inf, dtype, lanes))
        for chunk in k.chunks(length, lanes):
            peaks.value = peaks.value.at_least(chunk.load(source, -math.inf))
        peak, totals = across(peaks.value, Value.at_least), k.variable(k.constant(0, dtype, lanes))
        for chunk in k.chunks(length, lanes):
            shifted = chunk.load(source, -math.inf) - peak
            powers = exp(shifted)
            totals.value += powers
            chunk.store(target, shifted if logarithm else powers)
        total = across(totals.value)
        factor = total.apply("log") if logarithm else 1 / total
        for chunk in k.chunks(length, lanes):
            stored = chunk.load(target)
            chunk.store(target, stored - factor if logarithm else stored * factor)


@kernel
def softmax_columns(k: Builder, dtype: DType, logarithm: bool) -> None:
    (x, out), (outer, length, inner) = k.pointers(dtype, 2), k.integers(3)
    lanes = k.target.lanes(dtype)
    with k.loop(*k.share(outer)) as index:
        source, target = x + index * length * inner, out + index * length * inner
        for chunk in k.chunks(inner, lanes):
            peak, total = (k.variable(k.constant(n, dtype, lanes)) for n in (-math.inf, 0))
            with k.loop(length) as row:
                peak.value = peak.value.at_least(chunk.load(source + row * inner))
            with k.loop(length) as row:
                shifted = chunk.load(source + row * inner) - peak.value
                powers = exp(shifted)
                total.value += powers
                chunk.store(target + row * inner, shifted if logarithm else powers)
            factor = total.value.apply("log") if logarithm else 1 / total.value
            with k.loop(length) as row:
                stored = chunk.load(target + row * inner)
                chunk.store(target + row * inner, stored - factor if logarithm else stored * factor)


@lowers(Softmax, FlatteningSoftmax)
def lower_softmax(node: Softmax, site: Site, x: Entry) -> Lowered:
    if x.dtype not in FLOATS or node.op_type == "Hardmax":
        return None
    later = range(node.axis % x.rank + 1, x.rank)
    by_rows = isinstance(node, FlatteningSoftmax) or is_always_one(x, later)
    choice = (softmax_rows if by_rows else softmax_columns)(x.dtype, node.op_type == "LogSoftmax")
    return choice(x, site.out, *node.folded(x.shape), work=x.size * _WORK_PER_ELEMENT)
