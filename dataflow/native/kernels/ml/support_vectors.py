"""Support vector machines: kernel values and their sums, then the contests between classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.loops import each_index, total
from dataflow.native.codegen.parameters import (
    AnyTensor,
    Float,
    In,
    InTensor,
    MaybeIn,
    OutTensor,
    Record,
)
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across, exp, multiply_add, sigmoid, tanh
from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.ml.rows import rows_of, work_by_rows
from dataflow.native.kernels.shapes import grouped, shaped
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
_ABREAST = 6  # rows that share each load of a panel
_MOST_MULTIPLIED = 8  # higher and fractional degrees call `pow`
_LEAST_GAMMA = 1e-35  # times the largest float32, it is an exponent that gives zero


class Vectors(Record):
    """The support vectors, and the weights of their kernel values: some lines for each group."""

    panels: AnyTensor  # [panel, feature, vector]
    bounds: Annotated[In, INT64]  # of each group among the vectors
    weights: Annotated[InTensor, FLOAT64]  # [line, vector]
    offsets: Annotated[InTensor, FLOAT64]  # [group, line]


@kernel
def support_sums(
    k: Builder,
    x: Annotated[InTensor, FLOAT32],
    sums: Annotated[OutTensor, "sum_dtype"],
    vectors: Vectors,
    copies: OutTensor,
    values: OutTensor,
    gamma: Float,
    coef0: Float,
    degree: Float,
    *,
    kind: str,
    whole_degree: int | None,
    dtype: DType,
    sum_dtype: DType,
) -> None:
    """sums[row, group, line] = the weighted kernel values of a row with a group's vectors.

    Each thread has room for `_ABREAST` rows in `dtype`: for `copies` of them, which are
    [thread, feature, row], and for their kernel `values`, which are [thread, row, vector].
    """
    lanes, wide_lanes = values.lanes, 2 * k.target.lanes(FLOAT64)

    def compare(abreast: Sequence[Value | int], registers: int) -> None:
        """values[row, :] = the dot products, or squared distances, of each of these copies."""
        width = min(registers * lanes, _PANEL)
        with k.loop(0, vectors.weights.shape[1], width) as first:
            partials = [k.variable(k.constant(0, dtype, width)) for _ in abreast]
            with k.loop(x.shape[1]) as feature:
                some = Chunk(first % _PANEL, width, None)
                held = vectors.panels[first // _PANEL, feature, some].astype(dtype)
                for row, partial in zip(abreast, partials, strict=True):
                    given = copies[k.part, feature, row]
                    factors = (given - held,) * 2 if kind == "RBF" else (given, held)
                    partial.value = multiply_add(*factors, partial.value)
            for row, partial in zip(abreast, partials, strict=True):
                values[k.part, row, Chunk(first, width, None)] = partial.value

    def finish(value: Value) -> Value:
        if kind in ("LINEAR", "RBF"):
            return value if kind == "LINEAR" else exp(value * -gamma)
        value = multiply_add(value, gamma, coef0)
        if kind == "SIGMOID":
            return tanh(value)
        if whole_degree is None:
            return value.apply("pow", degree)
        return value**whole_degree if whole_degree else k.constant(1, dtype)

    first_row, stop = k.share(x.shape[0])
    with k.loop(first_row, stop, _ABREAST) as top:
        count = (stop - top).at_most(_ABREAST)
        with k.loop(count) as row, k.loop(x.shape[1]) as feature:
            copies[k.part, feature, row] = x[top + row, feature].astype(dtype)
        with k.when(count == _ABREAST):
            compare(range(_ABREAST), registers=2)
        with k.loop(count) as row:
            with k.when(count < _ABREAST):
                compare([row], registers=8)
            with k.loop(0, vectors.weights.shape[1], lanes) as first:
                place = k.part, row, Chunk(first, lanes, None)
                values[place] = finish(values[place])
            with k.loop(sums.shape[1]) as group, k.loop(sums.shape[2]) as line:
                partial = k.variable(k.constant(0, FLOAT64, wide_lanes))
                for some in k.chunks(vectors.bounds[group + 1], wide_lanes, vectors.bounds[group]):
                    terms = values[k.part, row, some].astype(FLOAT64), vectors.weights[line, some]
                    partial.value = multiply_add(*terms, partial.value)
                result = across(partial.value) + vectors.offsets[group, line]
                sums[top + row, group, line] = result.astype(sum_dtype)


@kernel
def hold_contests(
    k: Builder,
    sums: Annotated[InTensor, FLOAT64],
    raw: Annotated[OutTensor, FLOAT32],
    platt: Annotated[MaybeIn, FLOAT64],
    space: Annotated[OutTensor, FLOAT64],
    *,
    with_probabilities: bool,
) -> None:
    """Fills each raw row as `OneAgainstOne` does. A thread has `classes + 2` rows of `space`."""
    rows, classes, _ = sums.shape
    q = space.part(k.part)
    for (row,) in each_index(k, rows):
        wins, contest = raw.pointer(row, raw.shape[1] - classes), k.variable(0)
        with k.loop(classes) as i:
            wins[i] = q[i, i] = 0
        with k.loop(classes) as i, k.loop(i + 1, classes) as j:
            margin = sums[row, i, j - 1] + sums[row, j, i]
            wins[(margin > 0).where(i, j)] += 1
            if with_probabilities:
                slope, intercept = (platt[contest.value * 2 + n] for n in range(2))
                chance = sigmoid(-(margin * slope + intercept))
                chance = chance.at_least(LEAST_PROBABILITY).at_most(1 - LEAST_PROBABILITY)
                q[i, j] = q[j, i] = chance * (chance - 1)
                q[i, i] += (1 - chance) ** 2
                q[j, j] += chance**2
            else:
                raw[row, contest.value] = margin.astype(FLOAT32)
            contest.value += 1
        if with_probabilities:
            probabilities = _couple(k, q)
            with k.loop(classes) as i:
                raw[row, i] = probabilities[i].astype(FLOAT32)


def _couple(k: Builder, q: Tensor) -> Pointer:
    """As the NumPy step does. The two rows after `q` take `p` and `q @ p`."""
    classes = q.shape[1]
    p, slopes = q.pointer(classes), q.pointer(classes + 1)
    share, rounds_left = 1 / classes.astype(FLOAT64), k.variable(classes.at_least(COUPLING_ROUNDS))
    with k.loop(classes) as i:
        p[i] = share

    def level() -> Value:
        return total(k, classes, lambda i: p[i] * slopes[i])

    def goes_on() -> Value:
        with k.loop(classes) as i:
            slopes[i] = total(k, classes, lambda j: q[i, j] * p[j])
        mean, unsettled = level(), k.variable(0)
        with k.loop(classes) as i:
            unsettled.value |= (~(abs(slopes[i] - mean) < share * COUPLING_TOLERANCE)).astype(INT64)
        return (unsettled.value != 0) & (rounds_left.value > 0) & (p[0] == p[0])

    with k.while_(goes_on):
        rounds_left.value -= 1
        with k.loop(classes) as i:
            change = (level() - slopes[i]) / q[i, i]
            p[i] += change
            scale = 1 / (change + 1)
            with k.loop(classes) as j:
                p[j] *= scale
                slopes[j] = (slopes[j] + change * q[i, j]) * scale
    return p


def _in_panels(vectors: Array) -> Array:
    padded = np.pad(vectors, [(0, -len(vectors) % _PANEL), (0, 0)])
    turned = padded.reshape(-1, _PANEL, vectors.shape[1]).swapaxes(1, 2)
    panels = aligned_zeros(turned.shape, vectors.dtype)
    panels[...] = turned
    return panels


def support_vector_calls(
    model: SupportVectors, context: LoweringContext, x: Entry, raw: Entry
) -> list[Call]:
    rows, features = raw.shape[0], model.vectors.shape[1]
    panels = context.weights.derived(model, "panels", lambda: _in_panels(model.vectors))
    padded = len(panels) * _PANEL
    is_classifier = isinstance(model, OneAgainstOne)
    sums = context.scratch((rows, model.offsets.size), FLOAT64) if is_classifier else raw
    is_whole = model.kernel == "POLY" and model.degree in range(_MOST_MULTIPLIED + 1)
    # Dot products and their powers can pass float32's range, where terms of both signs would add
    # up to NaN. A squared distance that does so gives zero, which is right unless gamma is tiny.
    dtype = FLOAT32 if model.kernel == "RBF" and model.gamma >= _LEAST_GAMMA else FLOAT64
    by_groups = shaped(sums, rows, *model.offsets.shape)
    summing = support_sums(
        x=grouped(x, -1),
        sums=by_groups,
        vectors=Vectors(
            panels=rows_of(panels),
            bounds=model.bounds,
            weights=model.weights,
            offsets=model.offsets,
        ),
        copies=rows_of(context.scratch((context.threads, features, _ABREAST), dtype)),
        values=context.scratch((context.threads, _ABREAST, padded), dtype),
        gamma=model.gamma,
        coef0=model.coef0,
        degree=model.degree,
        kind=model.kernel,
        whole_degree=int(model.degree) if is_whole else None,
        dtype=dtype,
        sum_dtype=sums.dtype,
        work=work_by_rows(rows, padded * (2 * features + 32)),
    )
    if not isinstance(model, OneAgainstOne):
        return [summing]
    classes, has_platt = model.classes, model.platt is not None
    contests = hold_contests(
        sums=by_groups,
        raw=raw,
        platt=model.platt,
        space=context.scratch((context.threads, classes + 2, classes), FLOAT64),
        with_probabilities=has_platt,
        work=work_by_rows(rows, classes**2 * (400 if has_platt else 20)),
    )
    return [summing, contests]
