"""Emits the part of attention that turns one query's scores into weights, in place."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dataflow.native.codegen.builder import Builder, Chunk, Span
from dataflow.native.codegen.formulas import Formula, emit_formula
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across, exp
from dataflow.native.kernels.matmul.panels import panel_width


def mask_scores(
    k: Builder,
    line: Pointer,
    seen: Span,
    formula: Formula,
    masks: Sequence[tuple[Pointer, bool]],
    lowest: Value,
) -> Value:
    """Applies the formula to the scores that are `seen`, and returns the highest, or `lowest`.

    Each mask comes with whether it runs along the keys. Up to a panel after `seen` is ruled out.
    """
    lanes = panel_width(line.dtype, k.target)  # two vectors at once hide the latency of exp
    peaks = k.variable(lowest.splat(lanes))
    for chunk in k.chunks(seen.stop, lanes, seen.first):
        score = emit_formula(formula, [(line + chunk.start).load(lanes), *load_masks(chunk, masks)])
        score = chunk.only(score, -math.inf)
        if formula or chunk.mask is not None:
            (line + chunk.start).store(score)
        peaks.value = peaks.value.at_least(score)
    return across(peaks.value, Value.at_least)


def exponentiate(k: Builder, line: Pointer, seen: Span, peak: Value) -> Value:
    """Follows `mask_scores`. Returns the sum, by which the weights are still to be divided."""
    lanes = panel_width(line.dtype, k.target)
    totals = k.variable(k.constant(0, line.dtype, lanes))
    with k.loop(*seen, lanes) as start:
        powers = exp((line + start).load(lanes) - peak, may_overflow=False)
        (line + start).store(powers)
        totals.value += powers
    return across(totals.value)


def clear(k: Builder, line: Pointer, first: Value, stop: Value) -> None:
    for chunk in k.chunks(stop, k.target.lanes(line.dtype), first):
        chunk.store(line, k.constant(0, line.dtype))


def load_masks(chunk: Chunk, masks: Sequence[tuple[Pointer, bool]]) -> list[Value]:
    return [chunk.load(mask) if runs else mask[0].splat(chunk.lanes) for mask, runs in masks]
