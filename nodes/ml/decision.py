"""From a model's raw scores to the scores and the label that its operator gives."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from statistics import NormalDist
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import Chebyshev

from tensor_map.dtypes import FLOAT64, Array

PostTransform: TypeAlias = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]

NEGLIGIBLE = 1e-7  # SOFTMAX_ZERO takes smaller scores for zero


class Decision(NamedTuple):
    """A raw row holds `scores` scores, then `votes` counts that choose the label in their place.

    A model of two classes may have one score `s`, the second class's. The first class then
    scores `total - s`, and wins unless `s` is above `threshold`.
    """

    scores: int
    transform: PostTransform | Literal["SIGN"]
    total: int | None = None
    threshold: float = 0
    votes: int = 0

    @property
    def raw_columns(self) -> int:
        return self.scores + self.votes

    @property
    def columns(self) -> int:
        return self.scores if self.total is None else 2

    def winners(self, raw: Array) -> Array:
        """The position of each row's class. The first wins a tie."""
        winners: Array
        if self.total is not None and not self.votes:
            winners = (raw[:, 0] > self.threshold).view(np.int8)
        else:
            winners = raw[:, -(self.votes or self.scores) :].argmax(1)
        return winners

    def write_scores(self, raw: Array, out: Array) -> None:
        scores = raw[:, : self.scores]
        if self.total is not None:
            scores = np.concatenate([self.total - scores, scores], 1)
        out[...] = _TRANSFORMS[self.transform](scores)


@cache
def probit_series() -> Chebyshev:
    """The size of the normal quantile of a tail `p`, as a function of `log(-log(p))`."""
    quantile = np.vectorize(lambda u: -NormalDist().inv_cdf(math.exp(-math.exp(u))))
    return Chebyshev.interpolate(quantile, 28, [math.log(math.log(2)), math.log(708)])


def _probit(scores: Array) -> Array:
    scores = scores.astype(FLOAT64)
    tail = np.minimum(scores, 1 - scores)
    size = np.where(tail == 0, np.inf, probit_series()(np.log(-np.log(tail))))
    quantiles: Array = np.sign(scores - 0.5) * size
    return quantiles


def _softmax(scores: Array, counted: Array | bool = True) -> Array:
    scores = np.where(counted, scores, -np.inf)
    powers = np.exp(scores - scores.max(1, keepdims=True))
    return np.where(counted, powers / powers.sum(1, keepdims=True), 0)


_TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda scores: scores,
    "LOGISTIC": lambda scores: 1 / (1 + np.exp(-scores)),
    "PROBIT": _probit,
    "SIGN": lambda scores: np.where(scores > 0, 1, -1),
    "SOFTMAX": _softmax,
    "SOFTMAX_ZERO": lambda scores: _softmax(scores, ~(np.abs(scores) <= NEGLIGIBLE)),
}
