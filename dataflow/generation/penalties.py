"""Changes the logits of the next token by the tokens before it, as the options ask."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from dataflow.generation.options import Options
from tensor_map.dtypes import FLOAT32, Array


class Penalties:
    """For one generation. Each call is given the tokens of the one before, and one more."""

    def __init__(self, options: Options, prompt_length: int, ends: Collection[int]) -> None:
        self._options, self._prompt_length, self._ends = options, prompt_length, ends
        self._least_length = max(options.min_length, prompt_length + options.min_new_tokens)
        self._bad_words = [ids for ids in options.bad_words_ids if ids[1:] or ids[0] not in ends]
        self._counted = 0  # the tokens that the next two know
        self._used: set[int] = set()
        #: What has followed each run of tokens that is one short of `no_repeat_ngram_size`.
        self._followers: dict[tuple[int, ...], set[int]] = {}

    def apply(self, logits: Array, tokens: Sequence[int]) -> Array:
        """New logits, or these if nothing changes. Ids past the vocabulary are passed over."""
        options = self._options
        self._count(tokens)
        banned = self._banned(tokens)
        if not (banned or options.sequence_bias or self._used):
            return logits
        logits = logits.astype(FLOAT32)
        for ids, bias in options.sequence_bias:
            if _ends_with(tokens, ids[:-1]):
                logits[_within(ids[-1:], logits)] += bias
        used, penalty = _within(self._used, logits), np.float32(options.repetition_penalty)
        before = logits[used]
        logits[used] = np.where(before < 0, before * penalty, before / penalty)
        logits[_within(banned, logits)] = -math.inf
        return logits

    def _count(self, tokens: Sequence[int]) -> None:
        if self._options.repetition_penalty != 1:
            self._used.update(tokens[self._counted :])
        if size := self._options.no_repeat_ngram_size:
            for last in range(max(self._counted, size - 1), len(tokens)):
                run = tuple(tokens[last - size + 1 : last])
                self._followers.setdefault(run, set()).add(tokens[last])
        self._counted = len(tokens)

    def _banned(self, tokens: Sequence[int]) -> list[int]:
        options = self._options
        banned = [ids[-1] for ids in self._bad_words if _ends_with(tokens, ids[:-1])]
        banned += options.suppress_tokens
        if len(tokens) == self._prompt_length:
            banned += options.begin_suppress_tokens
        if len(tokens) < self._least_length:
            banned += self._ends
        if self._followers:
            run = tuple(tokens[len(tokens) - options.no_repeat_ngram_size + 1 :])
            banned += self._followers.get(run, ())
        return banned


def _ends_with(tokens: Sequence[int], run: tuple[int, ...]) -> bool:
    return not run or tuple(tokens[-len(run) :]) == run


def _within(ids: Iterable[int], logits: Array) -> Array:
    indices = np.fromiter(ids, np.int64)
    return indices[indices < len(logits)]
