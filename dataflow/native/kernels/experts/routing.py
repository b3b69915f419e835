"""Sends each token to its experts, and sums what they make of it.

A token has a slot for each of its experts. Slots are sorted by expert, so that each expert's rows
lie together and its weights are read once.
"""

from __future__ import annotations

import math
from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, MaybeIn, Out
from dataflow.native.codegen.vector_math import across, exp, multiply_add
from dataflow.native.jit.kernel import kernel
from tensor_map.dtypes import INT64, DType


@kernel
def choose_experts(
    k: Builder,
    logits: In,
    given_shares: MaybeIn,
    chosen: Annotated[Out, INT64],
    shares: Out,
    tokens: Int,
    experts: Int,
    count: Int,
    normalizes: Int,
    *,
    dtype: DType,
) -> None:
    """For each token, the `count` experts with the highest logits, and their shares.

    Experts are ordered by their logits, with NaN as infinity, and then by their numbers. Each
    choice is the highest below the one before, so no expert is chosen twice.
    """
    lanes = k.target.lanes(dtype)
    with k.loop(*k.share(tokens)) as token:
        row, picks, parts = logits + token * experts, chosen + token * count, shares + token * count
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
        peak, total = row[picks[0]], k.variable(k.constant(0, dtype))
        with k.loop(count) as rank:
            parts[rank] = exp(row[picks[rank]] - peak)
            with k.when(given_shares.address != 0):
                parts[rank] = given_shares[token * experts + picks[rank]]
            total.value += parts[rank]
        with k.when(normalizes == 0):
            sums = k.variable(k.constant(0, dtype, lanes))
            for chunk in k.chunks(experts, lanes):
                sums.value += chunk.only(exp(chunk.load(row) - peak))
            total.value = (given_shares.address != 0).where(1, across(sums.value))
        with k.loop(count) as rank:
            parts[rank] = parts[rank] / (total.value == 0).where(1, total.value)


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
    k: Builder,
    x: In,
    slots: Annotated[In, INT64],
    out: Out,
    choices: Int,
    count: Int,
    features: Int,
    *,
    dtype: DType,
) -> None:
    """Copies each token's row to its `count` slots."""
    with k.loop(*k.share(choices)) as choice:
        k.copy(out + slots[choice] * features, x + choice // count * features, features)


@kernel
def sum_slots(
    k: Builder,
    rows: In,
    slots: Annotated[In, INT64],
    shares: In,
    out: Out,
    tokens: Int,
    count: Int,
    features: Int,
    *,
    dtype: DType,
) -> None:
    """Each token's row is the sum of its slots' rows, times their shares."""
    lanes = k.target.lanes(dtype)
    with k.loop(*k.share(tokens)) as token:
        for chunk in k.chunks(features, lanes):
            total = k.variable(k.constant(0, dtype, lanes))
            with k.loop(token * count, (token + 1) * count) as choice:
                row = chunk.load(rows + slots[choice] * features)
                total.value = multiply_add(row, shares[choice], total.value)
            chunk.store(out + token * features, total.value)
