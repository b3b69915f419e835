"""What the classifiers and regressors share: a scorer gives raw scores, and a decision follows."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from nodes.ml.checks import one_of, rows_and_features
from nodes.ml.decision import Decision
from nodes.node import Node, Step
from nodes.support.steps import call, copy, in_order
from tensor_map.dtypes import FLOAT32, STRING, Array, DType
from tensor_map.errors import ModelError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.dimensions import Size
from tensor_map.sizes.specs import TensorSpec


class Scorer(Protocol):
    def check_features(self, count: Size) -> None:
        """Raise unless it can score rows of this length."""

    def reads(self, dtype: DType) -> DType:
        """The float type that it takes an input in."""

    def bind(self, x: Array, raw: Array, scratch: Scratch) -> Step:
        """From one matrix to the other, row for row."""


class Predictor(Node):
    """With `labels` it is a classifier, whose outputs are the labels and then the scores."""

    def predict_with(self, scorer: Scorer, decision: Decision, labels: Array | None = None) -> None:
        self.scorer = scorer
        self.decision = decision
        self.labels = labels

    def read_labels(self, *names: str) -> Array:
        name, labels = one_of(self, *names)
        if not labels.size:
            raise ModelError(f"attribute {name!r} names no class")
        return labels

    def score_type(self, dtype: DType) -> DType:
        return FLOAT32

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec | tuple[TensorSpec, TensorSpec]:
        rows, features = rows_and_features(x)
        self.scorer.check_features(features)
        scores = TensorSpec(self.score_type(x.dtype), (rows, self.decision.columns))
        return scores if self.labels is None else (TensorSpec(self.labels.dtype, (rows,)), scores)

    def bind(self, x: Array, *, outputs: tuple[Array | None, ...], scratch: Scratch) -> Step:
        x, steps = np.atleast_2d(x), []
        if x.dtype != self.scorer.reads(x.dtype):
            given, x = x, scratch(x.shape, self.scorer.reads(x.dtype))
            steps.append(copy(given, x))
        decision, labels, label, scores = self.decision, self.labels, outputs[0], outputs[-1]
        raw_type = np.promote_types(self.score_type(x.dtype), FLOAT32)
        raw = scratch((len(x), decision.raw_columns), raw_type)
        steps.append(self.scorer.bind(x, raw, scratch))
        if labels is not None and label is not None:
            steps.append(lambda: labels.take(decision.winners(raw), None, label, "clip"))
        if scores is not None:
            steps.append(call(decision.write_scores, raw, scores))
        return in_order(*steps)


class ClassNames(Node):
    """The text labels of a classifier that has been made to give their positions."""

    names: Array

    def determine_output_shape(self, positions: TensorSpec) -> TensorSpec:
        return positions.with_dtype(STRING)

    def bind(self, positions: Array, *, out: Array) -> Step:
        return call(self.names.take, positions, None, out, "clip")
