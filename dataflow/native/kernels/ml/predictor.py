"""Classifiers and regressors: the scorer's calls, then one for the label and the post transform."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Annotated

from numpy.polynomial.chebyshev import cheb2poly

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.dtypes import NUMBERS
from dataflow.native.codegen.expressions import as_formula
from dataflow.native.codegen.parameters import InTensor, MaybeIn, MaybeOut, OutTensor
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across, exp, maximum, polynomial, sigmoid
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.elementwise.loops import elementwise_call
from dataflow.native.kernels.ml.forest import forest_calls
from dataflow.native.kernels.ml.linear import linear_calls
from dataflow.native.kernels.ml.rows import rows_of
from dataflow.native.kernels.ml.support_vectors import support_vector_calls
from dataflow.native.kernels.reduction.argmax import position_of_extreme
from nodes.ml.decision import NEGLIGIBLE, Decision, probit_series
from nodes.ml.forest import Forest
from nodes.ml.linear import Hyperplanes, LinearClassifier, LinearRegressor
from nodes.ml.predictor import Predictor
from nodes.ml.support_vectors import SupportVectors, SVMClassifier, SVMRegressor
from nodes.ml.trees import TreeEnsemble, TreeEnsembleClassifier, TreeEnsembleRegressor
from tensor_map.dtypes import FLOAT64, INT64, DType
from tensor_map.memory.entries import Entry

_WORK_PER_SCORE = 150
_FEWEST_IN_A_VECTOR = 5  # scores; fewer do not repay waiting for masked stores


@kernel
def decide(
    k: Builder,
    raw: InTensor,
    scores: OutTensor,
    labels: Annotated[MaybeIn, INT64],
    chosen: Annotated[MaybeOut, INT64],
    *,
    dtype: DType,
    decision: Decision,
    with_labels: bool,
) -> None:
    """Each row's final scores and its label. `scores` may be `raw`, if their rows are as long."""
    with k.loop(*k.share(raw.shape[0])) as row:
        source, target = raw.pointer(row), scores.pointer(row)
        if with_labels:
            chosen[row] = labels[_winner(k, decision, source)]
        if decision.total is not None:
            score = source[0]
            target[0], target[1], source = decision.total - score, score, target
        if decision.transform.startswith("SOFTMAX"):
            _softmax(k, source, target, decision.columns, decision.transform == "SOFTMAX_ZERO")
        else:
            with k.loop(decision.columns) as column:
                target[column] = _TRANSFORMS[decision.transform](source[column])


def _winner(k: Builder, decision: Decision, row: Pointer) -> Value:
    if decision.total is not None and not decision.votes:
        return (row[0] > decision.threshold).astype(INT64)
    count = decision.votes or decision.scores
    return position_of_extreme(k, (row + (decision.raw_columns - count)).__getitem__, count)


def _softmax(k: Builder, source: Pointer, target: Pointer, count: int, skips_zeros: bool) -> None:
    def unless_skipped(score: Value, value: Value, otherwise: float) -> Value:
        return (abs(score) <= NEGLIGIBLE).where(otherwise, value) if skips_zeros else value

    def chunks() -> Iterator[Chunk]:
        if lanes > 1:
            return k.chunks(count, lanes)
        return (Chunk(column, 1, None) for column in k.each_of(count))

    lanes = k.target.lanes(source.dtype) if count >= _FEWEST_IN_A_VECTOR else 1
    peaks, totals = (k.variable(k.constant(one, source.dtype, lanes)) for one in (-math.inf, 0))
    for some in chunks():
        scores = some.load(source, -math.inf)
        peaks.value = maximum(peaks.value, unless_skipped(scores, scores, -math.inf))
    peak = across(peaks.value, maximum)

    def powers_of(some: Chunk) -> Value:
        """Twice over, which is sooner than a load that waits for a masked store."""
        scores = some.load(source)
        return some.only(unless_skipped(scores, exp(scores - peak), 0))

    for some in chunks():
        totals.value += powers_of(some)
    total = across(totals.value)
    for some in chunks():
        powers = powers_of(some)
        some.store(target, (powers == 0).where(0, powers / total))


def _probit(score: Value) -> Value:
    series, p = probit_series(), score.astype(FLOAT64)
    offset, scale = map(float, series.mapparms())
    powers = cheb2poly(series.coef).astype(FLOAT64).tolist()
    tail = p.at_most(1 - p)
    size = polynomial((-tail.apply("log")).apply("log") * scale + offset, powers)
    size = (tail == 0).where(math.inf, size)
    return (p == 0.5).where(0, (p < 0.5).where(-size, size)).astype(score.dtype)


_TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda score: score,
    "LOGISTIC": sigmoid,
    "PROBIT": _probit,
    "SIGN": lambda score: (score > 0).where(1, -1).astype(score.dtype),
}


@lowers(LinearClassifier, LinearRegressor, SVMClassifier, SVMRegressor)
@lowers(TreeEnsemble, TreeEnsembleClassifier, TreeEnsembleRegressor)
def lower_predictor(node: Predictor, context: LoweringContext, x: Entry) -> Lowered:
    label, scores = None if node.labels is None else context.outputs[0], context.outputs[-1]
    require_dtype(x, NUMBERS)
    require_dtype(label, NUMBERS)
    scorer, decision, dtype = node.scorer, node.decision, node.score_type(x.dtype)
    rows = math.prod(x.shape[:-1])
    many_rows = x.rank == 2 and (x.varies[0] or rows > 1)
    calls: list[Call] = []
    if x.dtype != scorer.reads(x.dtype):
        given, x = x, context.scratch(x.shape, scorer.reads(x.dtype))
        calls.append(elementwise_call(as_formula(lambda one: one.astype(x.dtype)), [given], x))
    raw = scores = scores or context.scratch((rows, decision.columns), dtype)
    if decision.raw_columns != decision.columns:
        raw = context.scratch((rows, decision.raw_columns), dtype)
    if isinstance(scorer, Forest):
        calls += forest_calls(scorer, context, x, raw, many_rows)
    elif isinstance(scorer, Hyperplanes):
        calls += linear_calls(scorer, context, x, raw)
    else:
        assert isinstance(scorer, SupportVectors)
        calls += support_vector_calls(scorer, context, x, raw)
    if label is not None or raw is not scores or decision.transform != "NONE":
        call = decide(
            raw=rows_of(raw),
            scores=rows_of(scores),
            labels=None if label is None else node.labels,
            chosen=label,
            dtype=dtype,
            decision=decision,
            with_labels=label is not None,
            work=scores.size * _WORK_PER_SCORE,
        )
        calls.append(call)
    return calls
