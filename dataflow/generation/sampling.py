"""Chooses the next token from its logits."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from tensor_map.dtypes import FLOAT64, Array
from tensor_map.errors import ExecutionError, FeedError


class Sampler:
    """At temperature zero it takes the likeliest. Otherwise `top_k` cuts first, then `top_p`."""

    def __init__(
        self, temperature: float, top_k: int | None, top_p: float | None, seed: int | None
    ) -> None:
        if not _is_real(temperature) or not 0 <= temperature < math.inf:
            raise FeedError(f"temperature is a number from 0 up; got {temperature!r}")
        if top_k is not None:
            check_count(top_k, "top_k", least=1)
        if top_p is not None and not (_is_real(top_p) and 0 < top_p <= 1):
            raise FeedError(f"top_p is a number above 0 and up to 1; got {top_p!r}")
        if seed is not None:
            check_count(seed, "seed")
        self.temperature, self.top_k, self.top_p = temperature, top_k, top_p
        self._random = np.random.default_rng(seed) if temperature else None

    def choose(self, logits: Array) -> int:
        best = int(logits.argmax())  # a NaN, if there is one
        if not math.isfinite(logits[best]):
            raise ExecutionError(f"the model gave token {best} a logit of {logits[best]}")
        if self._random is None:
            return best
        tokens = np.arange(len(logits))
        if self.top_k is not None and self.top_k < len(logits):
            tokens = np.argpartition(logits, -self.top_k)[-self.top_k :]
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((logits[tokens].astype(FLOAT64) - logits[best]) / self.temperature)
        if self.top_p is not None and self.top_p < 1:
            kept = _nucleus(weights, self.top_p)
            tokens, weights = tokens[kept], weights[kept]
        bounds = np.cumsum(weights)
        return int(tokens[np.searchsorted(bounds, self._random.random() * bounds[-1], "right")])


def check_count(value: Any, name: str, least: int = 0) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise FeedError(f"{name} is an integer from {least} up; got {value!r}")


def _is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real)


def _nucleus(weights: Array, share: float) -> Array:
    """The positions of the fewest weights that hold this share of the sum."""
    total = weights.sum()
    # Those under this bound hold less than the rest of the sum together, so they need no sorting.
    likely = np.flatnonzero(weights >= (1 - share) * total / len(weights))
    order = likely[np.argsort(-weights[likely], kind="stable")]
    return order[: np.searchsorted(np.cumsum(weights[order]), share * total) + 1]
