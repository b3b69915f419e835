"""SVMClassifier and SVMRegressor, which hold models in LIBSVM's layout."""

from __future__ import annotations

import itertools
from typing import Literal

import numpy as np

from nodes.ml.checks import as_matrix, attribute_vector, require_within
from nodes.ml.decision import Decision, PostTransform
from nodes.ml.linear import Hyperplanes
from nodes.ml.predictor import Predictor
from nodes.node import Step
from nodes.registry import ML_DOMAIN, implements
from tensor_map.dtypes import FLOAT32, FLOAT64, INT64, Array, DType
from tensor_map.errors import ModelError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import Size
from tensor_map.sizes.specs import freeze

# LIBSVM's own settings. Its probabilities are those of the round at which it stops.
LEAST_PROBABILITY = 1e-7
COUPLING_ROUNDS = 100
COUPLING_TOLERANCE = 0.005

_BLOCK = 1 << 18  # elements of temporaries


class SupportVectors:
    """Weighted sums of a row's kernel values: for each group of vectors and each row of weights."""

    def __init__(self, node: SupportVectorMachine, counts: Array, offsets: Array) -> None:
        vectors = attribute_vector(node, "support_vectors")
        require_within(counts, vectors.size + 1, "the count of support vectors")
        self.bounds = freeze(np.concatenate([[0], np.cumsum(counts)]))
        total = int(self.bounds[-1])
        self.vectors = as_matrix(vectors, total, "support_vectors", "vectors")
        self.offsets = freeze(offsets.astype(FLOAT64))  # [groups, rows of weights]
        weights = _sized(node, "coefficients", offsets.shape[1] * total)
        self.weights = freeze(weights.reshape(-1, total).astype(FLOAT64))
        self.kernel = node.kernel_type
        given = attribute_vector(node, "kernel_params").size
        settings = _sized(node, "kernel_params", 3).tolist() if given else [0.0] * 3
        self.gamma, self.coef0, self.degree = map(float, settings)
        if self.kernel == "LINEAR" and offsets.size < total:
            self._add_up_vectors()

    def _add_up_vectors(self) -> None:
        """A weighted sum of dot products is one dot product, with the sum of the vectors."""
        groups, lines = self.offsets.shape
        with np.errstate(all="ignore"):
            sums = [self.weights[:, one] @ self.vectors[one] for one in self._groups()]
        self.vectors = freeze(np.concatenate(sums))  # in float64
        self.weights = freeze(np.tile(np.eye(lines), groups))
        self.bounds = freeze(np.arange(groups + 1, dtype=INT64) * lines)

    def _groups(self) -> list[slice]:
        return list(itertools.starmap(slice, itertools.pairwise(self.bounds.tolist())))

    def check_features(self, count: Size) -> None:
        same_size(count, self.vectors.shape[1], "the feature counts of input X and the model")

    def reads(self, dtype: DType) -> DType:
        return FLOAT32

    def bind(self, x: Array, raw: Array, scratch: Scratch) -> Step:
        vectors = self.vectors.astype(FLOAT64)
        room_for_a_row = vectors.size if self.kernel == "RBF" else len(vectors)
        block = max(1, _BLOCK // max(room_for_a_row, self.offsets.size))
        groups = self._groups()

        def step() -> None:
            for start in range(0, len(x), block):
                values = self._kernel_values(x[start : start + block].astype(FLOAT64), vectors)
                sums = np.stack([values[:, one] @ self.weights[:, one].T for one in groups], 1)
                raw[start : start + block] = self._raw_scores(sums + self.offsets)

        return step

    def _kernel_values(self, x: Array, vectors: Array) -> Array:
        values: Array
        if self.kernel == "RBF":
            differences = x[:, None] - vectors  # first, so that features far from zero stay exact
            values = np.exp(-self.gamma * np.einsum("rvf,rvf->rv", differences, differences))
        elif self.kernel == "LINEAR":
            values = x @ vectors.T
        else:
            shifted = self.gamma * (x @ vectors.T) + self.coef0
            values = shifted**self.degree if self.kernel == "POLY" else np.tanh(shifted)
        return values

    def _raw_scores(self, sums: Array) -> Array:
        return sums[:, 0]


class OneAgainstOne(SupportVectors):
    """Each pair of classes holds a contest. A raw row has margins or probabilities, then wins.

    The margin of class `i` over a later class `j` is `sums[i, j - 1] + sums[j, i]`.
    """

    def __init__(self, node: SVMClassifier, counts: Array) -> None:
        self.classes = classes = len(counts)
        self.contests = classes * (classes - 1) // 2
        rho = _sized(node, "rho", self.contests)
        self.first, self.second = np.triu_indices(classes, 1)
        offsets = np.zeros((classes, classes - 1))
        offsets[self.first, self.second - 1] = rho
        super().__init__(node, counts, offsets)
        self.platt: Array | None = None  # each contest's slope and intercept
        if attribute_vector(node, "prob_a").size or attribute_vector(node, "prob_b").size:
            lines = [_sized(node, name, self.contests) for name in ("prob_a", "prob_b")]
            self.platt = freeze(np.stack(lines, 1).astype(FLOAT64))

    def _raw_scores(self, sums: Array) -> Array:
        first, second = self.first, self.second
        scores = sums[:, first, second - 1] + sums[:, second, first]
        wins = self._against_each_other(scores > 0).sum(2)
        if self.platt is not None:
            chances = 1 / (1 + np.exp(scores * self.platt[:, 0] + self.platt[:, 1]))
            chances = chances.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
            scores = _couple(self._against_each_other(chances))
        return np.concatenate([scores, wins], 1)

    def _against_each_other(self, firsts_share: Array) -> Array:
        shares = np.zeros((len(firsts_share), self.classes, self.classes))
        shares[:, self.first, self.second] = firsts_share
        shares[:, self.second, self.first] = 1 - firsts_share
        return shares


def _couple(chances: Array) -> Array:
    """Class probabilities from `chances[row, i, j]` that i beats j.

    This is the second method of Wu, Lin and Weng (2004): coordinate descent on `p @ q @ p`.
    """
    rows, classes, _ = chances.shape
    q = -chances * chances.swapaxes(1, 2)
    q[:, range(classes), range(classes)] = np.square(chances).sum(1)
    p = np.full((rows, classes), 1 / classes)

    def residuals() -> Array:
        slopes: Array = np.einsum("rij,rj->ri", q, p)
        slopes -= (slopes * p).sum(1, keepdims=True)
        return slopes

    for _ in range(max(COUPLING_ROUNDS, classes)):
        moving = ~(np.abs(residuals()).max(1) < COUPLING_TOLERANCE / classes) & ~np.isnan(p[:, 0])
        if not moving.any():
            break
        for one in range(classes):
            change = np.where(moving, -residuals()[:, one] / q[:, one, one], 0)
            p[:, one] += change
            p /= 1 + change[:, None]
    return p


def _sized(node: SupportVectorMachine, name: str, count: int) -> Array:
    values = attribute_vector(node, name)
    if len(values) != count:
        raise ModelError(f"attribute {name!r} has {len(values)} entries; expected {count}")
    return values


class SupportVectorMachine(Predictor):
    """Without support vectors it is a linear model."""

    coefficients: Array
    rho: Array
    support_vectors: Array | None = None
    kernel_type: Literal["LINEAR", "POLY", "RBF", "SIGMOID"] = "LINEAR"
    kernel_params: Array | None = None
    post_transform: PostTransform = "NONE"

    def hyperplanes(self, count: int) -> Hyperplanes:
        return Hyperplanes(
            attribute_vector(self, "coefficients"),
            count,
            attribute_vector(self, "rho")[:1].repeat(count),
        )


@implements("SVMRegressor", domain=ML_DOMAIN)
class SVMRegressor(SupportVectorMachine):
    n_supports: int = 0
    one_class: bool = False

    def prepare(self) -> None:
        if self.one_class and self.post_transform != "NONE":
            raise ModelError("a one_class model gives 1 or -1, and cannot have a post_transform")
        decision = Decision(1, "SIGN" if self.one_class else self.post_transform)
        if self.n_supports:
            counts, offsets = np.array([self.n_supports]), _sized(self, "rho", 1).reshape(1, 1)
            self.predict_with(SupportVectors(self, counts, offsets), decision)
        else:
            self.predict_with(self.hyperplanes(1), decision)


@implements("SVMClassifier", domain=ML_DOMAIN)
class SVMClassifier(SupportVectorMachine):
    classlabels_ints: Array | None = None
    classlabels_strings: Array | None = None
    vectors_per_class: Array | None = None
    prob_a: Array | None = None
    prob_b: Array | None = None

    def prepare(self) -> None:
        labels = self.read_labels("classlabels_ints", "classlabels_strings")
        counts, classes = attribute_vector(self, "vectors_per_class", INT64), len(labels)
        if not counts.any():
            decision = Decision(classes, self.post_transform)
            self.predict_with(self.hyperplanes(classes), decision, labels)
            return
        if len(counts) != classes or classes < 2:
            raise ModelError(f"vectors_per_class has {len(counts)} entries for {classes} classes")
        scorer = OneAgainstOne(self, counts)
        scores = scorer.contests if scorer.platt is None else classes
        total = 0 if scores == 1 else None
        self.predict_with(scorer, Decision(scores, self.post_transform, total, 0, classes), labels)
