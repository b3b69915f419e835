"""Emits the part of attention that turns one query's scores into weights, in place."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dataflow.native.codegen.builder import Builder, Chunk, Span
from dataflow.native.codegen.formulas import Formula, emit_formula
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across, exp
from dataflow.native.kernels.matmul.panels import panel_width
from tensor_map.dimensions import round_up
from tensor_map.dtypes import INT32, DType

_RULED_OUT = -1e30  # beside any key above this, one at or below it has a weight of zero


def can_rule_out(formula: Formula, masks: int) -> bool:
    """Whether the formula only scales or caps a score, and then adds to it or replaces it.

    What it makes of a score of zero then tells which keys it rules out.
    """
    has_masked = False
    for op_type, sources, _ in formula:
        if op_type in ("Add", "Where"):
            has_masked = True
        elif (
            has_masked
            or op_type not in ("Mul", "Div", "Tanh")
            or (op_type == "Div" and sources[1] not in range(1, masks + 1))
        ):
            return False
    return has_masked


def end_of_visible(
    k: Builder, formula: Formula, masks: Sequence[tuple[Pointer, bool]], keys: Value, dtype: DType
) -> Value:
    """Where the last panels start whose keys are all ruled out; `keys` if that is all of them."""
    lanes = panel_width(dtype, k.target)
    start, end = k.variable(round_up(keys, lanes)), k.variable(0)
    with k.while_(lambda: (end.value == 0) & (start.value > 0)):
        start.value -= lanes
        chunk = Chunk(start.value, lanes, k.first_lanes((keys - start.value).at_most(lanes), lanes))
        score = emit_formula(formula, [k.constant(0, dtype, lanes), *_loaded(chunk, masks)])
        is_visible = ~(chunk.only(score, -math.inf) <= _RULED_OUT)
        has_any = across(is_visible.astype(INT32), Value.__or__) != 0
        end.value = has_any.where(start.value + lanes, 0)
    return (end.value == 0).where(keys, end.value.at_most(keys))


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
        score = emit_formula(formula, [(line + chunk.start).load(lanes), *_loaded(chunk, masks)])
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


def _loaded(chunk: Chunk, masks: Sequence[tuple[Pointer, bool]]) -> list[Value]:
    return [chunk.load(mask) if runs else mask[0].splat(chunk.lanes) for mask, runs in masks]
