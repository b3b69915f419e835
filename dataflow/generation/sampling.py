"""Chooses the next token from its logits."""

from __future__ import annotations

import math

import numpy as np

from dataflow.generation.options import Options
from tensor_map.dtypes import FLOAT64, Array
from tensor_map.errors import ExecutionError


class Sampler:
    """Takes the likeliest token, or samples after the cuts of `top_k`, `top_p`, then `min_p`."""

    def __init__(self, options: Options) -> None:
        self._options = options
        samples = options.do_sample and options.temperature
        self._random = np.random.default_rng(options.seed) if samples else None

    def choose(self, logits: Array) -> int:
        best = int(logits.argmax())  # a NaN, if there is one
        if not math.isfinite(logits[best]):
            raise ExecutionError(f"the model gave token {best} a logit of {logits[best]}")
        if self._random is None:
            return best
        options, tokens = self._options, np.arange(len(logits))
        if options.top_k is not None and options.top_k < len(logits):
            tokens = np.argpartition(logits, -options.top_k)[-options.top_k :]
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((logits[tokens].astype(FLOAT64) - logits[best]) / options.temperature)
        if options.top_p < 1:
            kept = _nucleus(weights, options.top_p)
            tokens, weights = tokens[kept], weights[kept]
        if options.min_p:  # the likeliest has a weight of one
            kept = weights >= options.min_p
            tokens, weights = tokens[kept], weights[kept]
        bounds = np.cumsum(weights)
        return int(tokens[np.searchsorted(bounds, self._random.random() * bounds[-1], "right")])


def _nucleus(weights: Array, share: float) -> Array:
    """The positions of the fewest weights that hold this share of the sum."""
    total = weights.sum()
    # Those under this bound hold less than the rest of the sum together, so they need no sorting.
    likely = np.flatnonzero(weights >= (1 - share) * total / len(weights))
    order = likely[np.argsort(-weights[likely], kind="stable")]
    return order[: np.searchsorted(np.cumsum(weights[order]), share * total) + 1]
