"""LinearClassifier and LinearRegressor."""

from __future__ import annotations

import numpy as np

from nodes.ml.checks import as_matrix, attribute_vector
from nodes.ml.decision import Decision, PostTransform
from nodes.ml.predictor import Predictor
from nodes.node import Step
from nodes.registry import ML_DOMAIN, implements
from nodes.support.steps import call, in_order
from tensor_map.dtypes import FLOAT32, Array, DType
from tensor_map.errors import ModelError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import Size
from tensor_map.sizes.specs import freeze


class Hyperplanes:
    """One row of `weights` and one intercept for each score."""

    def __init__(self, coefficients: Array, count: int, intercepts: Array) -> None:
        self.weights = freeze(as_matrix(coefficients, count, "coefficients", "scores"))
        if len(intercepts) not in (0, count):
            raise ModelError(f"it has {len(intercepts)} intercepts for {count} scores")
        self.intercepts = freeze(intercepts if intercepts.size else np.zeros(count, FLOAT32))

    def check_features(self, count: Size) -> None:
        same_size(count, self.weights.shape[1], "the feature counts of input X and the model")

    def reads(self, dtype: DType) -> DType:
        return FLOAT32

    def bind(self, x: Array, raw: Array, scratch: Scratch) -> Step:
        return in_order(
            call(np.matmul, x, self.weights.T, raw), call(np.add, raw, self.intercepts, raw)
        )


@implements("LinearRegressor", domain=ML_DOMAIN)
class LinearRegressor(Predictor):
    coefficients: Array
    intercepts: Array | None = None
    targets: int = 1
    post_transform: PostTransform = "NONE"

    def prepare(self) -> None:
        planes = Hyperplanes(
            attribute_vector(self, "coefficients"),
            self.targets,
            attribute_vector(self, "intercepts"),
        )
        self.predict_with(planes, Decision(self.targets, self.post_transform))


@implements("LinearClassifier", domain=ML_DOMAIN)
class LinearClassifier(Predictor):
    coefficients: Array
    intercepts: Array | None = None
    classlabels_ints: Array | None = None
    classlabels_strings: Array | None = None
    multi_class: int = 0  # says how it was trained; `post_transform` says what to compute
    post_transform: PostTransform = "NONE"

    def prepare(self) -> None:
        labels = self.read_labels("classlabels_ints", "classlabels_strings")
        intercepts = attribute_vector(self, "intercepts")
        decision = Decision(len(labels), self.post_transform)
        if (len(labels), len(intercepts)) == (2, 1):
            total = int(self.post_transform in ("NONE", "PROBIT"))
            decision = Decision(1, self.post_transform, total)
        planes = Hyperplanes(attribute_vector(self, "coefficients"), decision.scores, intercepts)
        self.predict_with(planes, decision, labels)
