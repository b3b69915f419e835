"""Support vector machines: kernel values and their sums, then the contests between classes."""

from __future__ import annotations

import functools
from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import (
    AnyOut,
    Float,
    In,
    Int,
    MaybeIn,
    Out,
    Record,
)
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across, exp, multiply_add, sigmoid, tanh
from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.ml.sharing import work_by_rows
from nodes.ml.support_vectors import (
    COUPLING_ROUNDS,
    COUPLING_TOLERANCE,
    LEAST_PROBABILITY,
    OneAgainstOne,
    SupportVectors,
)
from tensor_map.dtypes import FLOAT32, FLOAT64, INT64, Array, DType
from tensor_map.memory.allocation import aligned_zeros
from tensor_map.memory.entries import Entry

_PANEL = 64  # support vectors that are stored, and compared with a row, side by side
_REGISTERS = 8
_MOST_MULTIPLIED = 8  # higher and fractional degrees call `pow`
_LEAST_GAMMA = 1e-35  # times the largest float32, it is an exponent that gives zero


class Vectors(Record):
    """The support vectors, and the weights of their kernel values: `lines` for each group."""

    panels: Annotated[In, FLOAT32]
    count: Int
    padded: Int  # the count in whole panels
    features: Int
    bounds: Annotated[In, INT64]
    groups: Int
    lines: Int
    weights: Annotated[In, FLOAT64]
    offsets: Annotated[In, FLOAT64]


@kernel
def support_sums(
    k: Builder,
    x: Annotated[In, FLOAT32],
    sums: AnyOut,
    rows: Int,
    vectors: Vectors,
    values: Out,
    gamma: Float,
    coef0: Float,
    degree: Float,
    *,
    kind: str,
    whole_degree: int | None,
    dtype: DType,
) -> None:
    """sums[row, group, line] = the weighted kernel values of a row with a group's vectors.

    Each thread has room in `values` for one row's, which are computed in `dtype`.
    """
    lanes, wide_lanes = k.target.lanes(dtype), 2 * k.target.lanes(FLOAT64)
    registers = min(_REGISTERS, _PANEL // lanes)
    features, padded, bounds = vectors.features, vectors.padded, vectors.bounds
    values += k.part * padded

    def finish(total: Value) -> Value:
        if kind in ("LINEAR", "RBF"):
            return total if kind == "LINEAR" else exp(total * -gamma)
        total = multiply_add(total, gamma, coef0)
        if kind == "SIGMOID":
            return tanh(total)
        if whole_degree is None:
            return total.apply("pow", degree)
        return functools.reduce(Value.__mul__, [total] * whole_degree, k.constant(1, dtype, lanes))

    with k.loop(*k.share(rows)) as row:
        with k.loop(0, padded, registers * lanes) as first:
            panel = vectors.panels + ((first & -_PANEL) * features + (first & _PANEL - 1))
            totals = [k.variable(k.constant(0, dtype, lanes)) for _ in range(registers)]
            with k.loop(features) as feature:
                given = x[row * features + feature].astype(dtype).splat(lanes)
                for index, total in enumerate(totals):
                    held = (panel + feature * _PANEL + index * lanes).load(lanes).astype(dtype)
                    factors = (given - held,) * 2 if kind == "RBF" else (given, held)
                    total.value = multiply_add(*factors, total.value)
            for index, total in enumerate(totals):
                (values + first + index * lanes).store(total.value)
        with k.loop(0, padded, lanes) as first:
            (values + first).store(finish((values + first).load(lanes)))
        with k.loop(vectors.groups) as group, k.loop(vectors.lines) as line:
            weights = vectors.weights + line * vectors.count
            total = k.variable(k.constant(0, FLOAT64, wide_lanes))
            for chunk in k.chunks(bounds[group + 1], wide_lanes, bounds[group]):
                terms = chunk.load(values).astype(FLOAT64), chunk.load(weights)
                total.value = multiply_add(*terms, total.value)
            place = group * vectors.lines + line
            result = across(total.value) + vectors.offsets[place]
            sums[row * vectors.groups * vectors.lines + place] = result.astype(sums.dtype)


@kernel
def hold_contests(
    k: Builder,
    sums: Annotated[In, FLOAT64],
    raw: Annotated[Out, FLOAT32],
    platt: Annotated[MaybeIn, FLOAT64],
    space: Annotated[Out, FLOAT64],
    rows: Int,
    classes: Int,
    scores: Int,
    *,
    with_probabilities: bool,
) -> None:
    """Fills each raw row as `OneAgainstOne` does. A thread has `classes + 2` rows of `space`."""
    q = space + k.part * classes * (classes + 2)
    with k.loop(*k.share(rows)) as row:
        held, line = sums + row * classes * (classes - 1), raw + row * (scores + classes)
        wins, contest = line + scores, k.variable(0)
        with k.loop(classes) as i:
            wins[i] = 0
            q[i * classes + i] = 0
        with k.loop(classes) as i, k.loop(i + 1, classes) as j:
            margin = held[i * (classes - 1) + j - 1] + held[j * (classes - 1) + i]
            wins[(margin > 0).where(i, j)] += 1
            if with_probabilities:
                slope, intercept = (platt[contest.value * 2 + n] for n in range(2))
                chance = sigmoid(-(margin * slope + intercept))
                chance = chance.at_least(LEAST_PROBABILITY).at_most(1 - LEAST_PROBABILITY)
                q[i * classes + j] = q[j * classes + i] = chance * (chance - 1)
                q[i * classes + i] += (1 - chance) * (1 - chance)
                q[j * classes + j] += chance * chance
            else:
                line[contest.value] = margin.astype(FLOAT32)
            contest.value += 1
        if with_probabilities:
            probabilities = _couple(k, q, classes)
            with k.loop(classes) as i:
                line[i] = probabilities[i].astype(FLOAT32)


def _couple(k: Builder, q: Pointer, classes: Value) -> Pointer:
    """As the NumPy step does. The two rows after `q` take `p` and `q @ p`."""
    p, slopes = q + classes * classes, q + classes * (classes + 1)
    share, rounds_left = 1 / classes.astype(FLOAT64), k.variable(classes.at_least(COUPLING_ROUNDS))
    with k.loop(classes) as i:
        p[i] = share

    def level() -> Value:
        total = k.variable(k.constant(0, FLOAT64))
        with k.loop(classes) as i:
            total.value += p[i] * slopes[i]
        return total.value

    def goes_on() -> Value:
        with k.loop(classes) as i:
            slope = k.variable(k.constant(0, FLOAT64))
            with k.loop(classes) as j:
                slope.value += q[i * classes + j] * p[j]
            slopes[i] = slope.value
        mean, unsettled = level(), k.variable(0)
        with k.loop(classes) as i:
            unsettled.value |= (~(abs(slopes[i] - mean) < share * COUPLING_TOLERANCE)).astype(INT64)
        return (unsettled.value != 0) & (rounds_left.value > 0) & (p[0] == p[0])

    with k.while_(goes_on):
        rounds_left.value -= 1
        with k.loop(classes) as i:
            change = (level() - slopes[i]) / q[i * classes + i]
            p[i] += change
            scale = 1 / (change + 1)
            with k.loop(classes) as j:
                p[j] *= scale
                slopes[j] = (slopes[j] + change * q[i * classes + j]) * scale
    return p


def _in_panels(vectors: Array) -> Array:
    padded = np.pad(vectors, [(0, -len(vectors) % _PANEL), (0, 0)])
    turned = padded.reshape(-1, _PANEL, vectors.shape[1]).swapaxes(1, 2)
    panels = aligned_zeros(turned.shape, FLOAT32)
    panels[...] = turned
    return panels


def support_vector_calls(
    model: SupportVectors, context: LoweringContext, x: Entry, raw: Entry
) -> list[Call]:
    rows, (count, features) = raw.shape[0], model.vectors.shape
    panels = context.weights.derived(model, "panels", lambda: _in_panels(model.vectors))
    padded = len(panels) * _PANEL
    is_classifier = isinstance(model, OneAgainstOne)
    sums = context.scratch((rows, model.offsets.size), FLOAT64) if is_classifier else raw
    is_whole = model.kernel == "POLY" and model.degree in range(_MOST_MULTIPLIED + 1)
    # Dot products and their powers can pass float32's range, where terms of both signs would add
    # up to NaN. A squared distance that does so gives zero, which is right unless gamma is tiny.
    dtype = FLOAT32 if model.kernel == "RBF" and model.gamma >= _LEAST_GAMMA else FLOAT64
    groups, lines = model.offsets.shape
    vectors = Vectors(
        panels=panels,
        count=count,
        padded=padded,
        features=features,
        bounds=model.bounds,
        groups=groups,
        lines=lines,
        weights=model.weights,
        offsets=model.offsets,
    )
    summing = support_sums(
        x=x,
        sums=sums,
        rows=rows,
        vectors=vectors,
        values=context.scratch((context.threads, padded), dtype),
        gamma=model.gamma,
        coef0=model.coef0,
        degree=model.degree,
        kind=model.kernel,
        whole_degree=int(model.degree) if is_whole else None,
        dtype=dtype,
        work=work_by_rows(rows, padded * (2 * features + 32)),
    )
    if not isinstance(model, OneAgainstOne):
        return [summing]
    classes, has_platt = model.classes, model.platt is not None
    contests = hold_contests(
        sums=sums,
        raw=raw,
        platt=model.platt,
        space=context.scratch((context.threads, classes + 2, classes), FLOAT64),
        rows=rows,
        classes=classes,
        scores=raw.shape[1] - classes,
        with_probabilities=has_platt,
        work=work_by_rows(rows, classes**2 * (400 if has_platt else 20)),
    )
    return [summing, contests]
