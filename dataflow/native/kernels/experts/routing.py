"""Sends each token to its experts, and sums what they make of it.

A token has a slot for each of its experts. Slots are sorted by expert, so that each expert's rows
lie together and its weights are read once.
"""

from __future__ import annotations

import math
from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.loops import each, each_index, total
from dataflow.native.codegen.parameters import (
    In,
    Int,
    InTensor,
    MaybeTensor,
    Out,
    OutTensor,
    Strides,
)
from dataflow.native.codegen.vector_math import across, exp
from dataflow.native.jit.kernel import kernel
from tensor_map.dtypes import INT64, DType


@kernel
def choose_experts(
    k: Builder,
    logits: InTensor,
    given_shares: Annotated[MaybeTensor, Strides(2, is_adjacent=True)],
    chosen: Annotated[OutTensor, INT64],
    shares: OutTensor,
    normalizes: Int,
    *,
    dtype: DType,
) -> None:
    """For each token, the experts with the highest logits, and their shares.

    Experts are ordered by their logits, with NaN as infinity, and then by their numbers. Each
    choice is the highest below the one before, so no expert is chosen twice.
    """
    (tokens, experts), count = logits.shape, chosen.shape[1]
    for (token,) in each_index(k, tokens):
        row, picks, parts = logits.part(token), chosen.part(token), shares.part(token)
        bound, bound_at = k.variable(k.constant(math.inf, dtype)), k.variable(experts)
        with k.loop(count) as rank:
            best, best_at = k.variable(k.constant(-math.inf, dtype)), k.variable(0)
            with k.loop(experts) as expert:
                logit = (row[expert] != row[expert]).where(math.inf, row[expert])
                is_tied = (logit == bound.value) & (expert < bound_at.value)
                with k.when((logit >= best.value) & ((logit < bound.value) | is_tied)):
                    best.value, best_at.value = logit, expert
            picks[rank] = bound_at.value = best_at.value
            bound.value = best.value
        peak, whole = row[picks[0]], k.variable(k.constant(0, dtype))
        with k.loop(count) as rank:
            parts[rank] = exp(row[picks[rank]] - peak)
            with k.when(given_shares.is_given):
                parts[rank] = given_shares[token, picks[rank]]
            whole.value += parts[rank]
        with k.when(normalizes == 0):
            sums = k.variable(k.constant(0, dtype, row.lanes))
            for some in row.chunks():
                sums.value += some.only(exp(row[some] - peak))
            whole.value = given_shares.is_given.where(1, across(sums.value))
        with k.loop(count) as rank:
            parts[rank] = parts[rank] / (whole.value == 0).where(1, whole.value)


@kernel
def sort_slots(
    k: Builder,
    chosen: Annotated[In, INT64],
    slots: Annotated[Out, INT64],
    starts: Annotated[Out, INT64],
    choices: Int,
    experts: Int,
) -> None:
    """Gives each choice a slot. Those of an expert run from its start to that of the next."""
    with k.loop(experts + 1) as expert:
        starts[expert] = 0
    with k.loop(choices) as choice:
        starts[chosen[choice]] += 1
    with k.loop(experts) as expert:
        starts[expert + 1] += starts[expert]
    with k.loop(choices) as done:  # each entry counts down from its expert's end to its start
        choice = choices - 1 - done
        starts[chosen[choice]] -= 1
        slots[choice] = starts[chosen[choice]]


@kernel
def fill_slots(
    k: Builder, x: InTensor, slots: Annotated[InTensor, INT64], out: OutTensor, *, dtype: DType
) -> None:
    """Copies each token's row to its slots."""
    for token, rank in each_index(k, *slots.shape):
        k.copy(out.pointer(slots[token, rank]), x.pointer(token), x.shape[1])


@kernel
def sum_slots(
    k: Builder,
    rows: InTensor,
    slots: Annotated[InTensor, INT64],
    shares: InTensor,
    out: OutTensor,
    *,
    dtype: DType,
) -> None:
    """Each token's row is the sum of its slots' rows, times their shares."""
    for token, features in each(k, out):
        out[token, features] = total(
            k, slots.shape[1], lambda rank: rows[slots[token, rank], features] * shares[token, rank]
        )
