"""BertModel."""

from __future__ import annotations

import bisect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple, Self

import numpy as np

from dataflow.bert.pooling import Pooling, read_pooling
from dataflow.bert.progress import ProgressBar
from dataflow.bert.scoring import Scoring, read_scoring
from dataflow.bert.texts import Encoded, TextEncoder, checked_text, checked_texts
from dataflow.bert.tokens import (
    IDS,
    MASK,
    fixed_size,
    joined,
    match_inputs,
    padded_tokens,
    read_rows,
)
from dataflow.pretrained import Pretrained, import_extra
from dataflow.session import InferenceSession
from dataflow.sources import Source
from tensor_map.dtypes import FLOAT32, Array
from tensor_map.errors import DataflowError, ExecutionError, FeedError, ShapeError

_BATCH_TOKENS = 512  # enough to amortise reading the weights; more only spills the caches
_TEXTS_AT_A_TIME = 4096  # tokenised and sorted together


class _ForText(NamedTuple):
    """What the files beside a model say about the work before it and after it."""

    encoder: TextEncoder
    pooling: Pooling
    scoring: Scoring


class BertModel:
    """An encoder that takes token ids, and at most an attention mask and token types besides."""

    def __init__(self, path_or_session: Source | InferenceSession) -> None:
        self.session = (
            path_or_session
            if isinstance(path_or_session, InferenceSession)
            else InferenceSession(path_or_session)
        )
        declared = self.session.get_inputs()
        self._inputs = match_inputs(declared)
        self._output_names = [one.name for one in self.session.get_outputs()]
        self._fixed_batch, self._fixed_length = fixed_size(declared, 0), fixed_size(declared, 1)
        self._longest = self._fixed_length
        self._for_text: _ForText | None = None

    @classmethod
    def from_pretrained(
        cls,
        folder_or_hub_id: str | os.PathLike[str],
        *,
        file: str | None = None,
        revision: str | None = None,
        **session_options: Any,
    ) -> Self:
        """The model with its `tokenizer.json`. `file` is by default `[onnx/]model.onnx`."""
        import_extra("tokenizers")
        files = Pretrained(folder_or_hub_id, revision)
        model = cls(InferenceSession(files.model_file(file), **session_options))
        encoder = TextEncoder(files, model._fixed_length)
        model._for_text = _ForText(encoder, read_pooling(files), read_scoring(files))
        return model

    def run(
        self, ids: Any, attention_mask: Any = None, token_type_ids: Any = None
    ) -> dict[str, Array]:
        """The outputs by name, for one sequence or a ragged batch. They keep their batch axis."""
        rows = read_rows(ids, attention_mask, token_type_ids)
        lengths = list(map(len, rows[IDS]))
        self._check_length(lengths)
        if MASK not in self._inputs:
            self._check_nothing_is_hidden(rows)
        try:
            is_ragged = min(lengths) < max(lengths)
            needs_mask = is_ragged and MASK not in self._inputs
            outputs = self._run_each_length(rows) if needs_mask else self._run_rows(rows)
        except (ShapeError, ExecutionError):
            self._longest = self._longest or self._find_longest(rows[IDS][0][0], max(lengths))
            self._check_length(lengths)
            raise
        return dict(zip(self._output_names, outputs, strict=True))

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        progress: bool = True,
    ) -> Array:
        """A vector for each text, prompted, truncated and pooled as the model's files say."""
        encoder, pooling, _ = self._loaded("embed")
        prompt = encoder.choose_prompt(prompt, prompt_name)
        prompt_length = 0 if pooling.includes_prompt else encoder.tokens_in_prompt(prompt)
        vectors = self._for_each(
            [texts] if isinstance(texts, str) else checked_texts(texts),
            lambda some: encoder.encode([prompt + text for text in some]),
            lambda outputs, lengths: pooling.vectors(outputs, lengths, prompt_length),
            progress,
        )
        result: Array = vectors[0] if isinstance(texts, str) else vectors
        return result

    def rerank(
        self,
        query: str,
        texts: Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        progress: bool = True,
    ) -> Array:
        """A cross-encoder's score for the query with each text, in the order of the texts."""
        encoder, _, scoring = self._loaded("rerank")
        query = encoder.choose_prompt(prompt, prompt_name) + checked_text(query, "query")
        return self._for_each(
            checked_texts(texts),
            lambda some: encoder.encode(some, first=query),
            lambda outputs, _: scoring.scores(outputs),
            progress,
        )

    def _loaded(self, method: str) -> _ForText:
        if self._for_text is None:
            raise DataflowError(f"{method} needs a tokenizer: load with BertModel.from_pretrained")
        return self._for_text

    def _for_each(
        self,
        texts: list[str],
        encode: Callable[[list[str]], list[Encoded]],
        finish: Callable[[dict[str, Array], list[int]], Array],
        progress: bool,
    ) -> Array:
        """The rows that `finish` makes of each batch's outputs and lengths, in the texts' order."""
        if not texts:  # only a run tells how wide a row is
            return self._for_each(["a"], encode, finish, progress=False)[:0]
        results = None
        with closing(ProgressBar(len(texts), progress)) as bar:
            for positions, batch in self._batches(texts, encode):
                ids, types = zip(*batch, strict=True)
                rows = finish(self.run(ids, None, types), list(map(len, ids)))
                if results is None:
                    results = np.empty((len(texts), *rows.shape[1:]), FLOAT32)
                results[positions] = rows
                bar.advance(len(positions))
        assert results is not None
        return results

    def _check_nothing_is_hidden(self, rows: Mapping[str, Sequence[Array]]) -> None:
        """A model without a mask would take padding for text."""
        for position, mask in enumerate(rows[MASK]):
            if not mask.all():
                raise FeedError(
                    f"the {MASK} of sequence {position} hides tokens, "
                    "but the model has no such input: leave those tokens out"
                )
            if len(mask) < (self._fixed_length or 0):
                raise FeedError(
                    f"sequence {position} has {len(mask)} tokens, but the model takes exactly "
                    f"{self._fixed_length}, and has no {MASK} input to hide padding with"
                )

    def _run_each_length(self, rows: Mapping[str, Sequence[Array]]) -> list[Array]:
        """Sequences of one length go together, so that none is padded."""
        by_length: dict[int, list[int]] = {}
        for position, ids in enumerate(rows[IDS]):
            by_length.setdefault(len(ids), []).append(position)
        members = list(by_length.values())
        runs = [
            self._run_rows({role: [rows[role][position] for position in some] for role in rows})
            for some in members
        ]
        outputs = zip(self._output_names, zip(*runs, strict=True), strict=True)
        return [joined(name, parts, members) for name, parts in outputs]

    def _run_rows(self, rows: Mapping[str, Sequence[Array]]) -> list[Array]:
        count, size = len(rows[IDS]), self._fixed_batch
        length = self._fixed_length or max(map(len, rows[IDS]))
        feeds = {
            one.name: padded_tokens(rows[role], length, one) for role, one in self._inputs.items()
        }
        if not size or size == count:
            return self.session.run(None, feeds)
        parts = []
        for start in range(0, count, size):
            picks = np.arange(start, start + size).clip(max=count - 1)
            parts.append(self.session.run(None, {name: x[picks] for name, x in feeds.items()}))
        return [np.concatenate(pieces)[:count] for pieces in zip(*parts, strict=True)]

    def _check_length(self, lengths: list[int]) -> None:
        length = max(lengths)
        if self._longest is not None and length > self._longest:
            raise FeedError(
                f"sequence {lengths.index(length)} is too long: it has {length} tokens, "
                f"and the model takes at most {self._longest}"
            ) from None

    def _find_longest(self, token: int, failed: int) -> int | None:
        """The most tokens that the model takes, if a length of `failed` is why it failed.

        A file does not state the limit, and exporters build positions in many ways, so it is tried.
        """

        def fails(length: int) -> bool:
            try:
                self._run_rows(read_rows([token] * length, None, None))
            except (ShapeError, ExecutionError):
                return True
            return False

        if fails(1) or not fails(failed):
            return None
        fits = 1
        while 2 * fits < failed and not fails(2 * fits):
            fits *= 2
        if fails(fits + 1):  # most limits are powers of two
            return fits
        return bisect.bisect(range(failed), False, fits + 1, min(2 * fits, failed), key=fails) - 1

    def _batches(
        self, texts: list[str], encode: Callable[[list[str]], list[Encoded]]
    ) -> Iterator[tuple[list[int], list[Encoded]]]:
        """Positions and tokens of texts of like length, the longest first."""
        for start in range(0, len(texts), _TEXTS_AT_A_TIME):
            encoded = dict(enumerate(encode(texts[start : start + _TEXTS_AT_A_TIME]), start))
            lengths = {position: len(one.ids) for position, one in encoded.items()}
            waiting = sorted(lengths, key=lengths.__getitem__)
            while waiting:
                length = lengths[waiting[-1]]
                if not length:
                    raise FeedError(f"text {waiting[-1]} has no tokens")
                shortest = length - length // 8 if MASK in self._inputs else length
                batch = waiting[-(self._fixed_batch or max(_BATCH_TOKENS // length, 1)) :]
                batch = [position for position in batch if lengths[position] >= shortest]
                del waiting[-len(batch) :]
                yield batch, [encoded[position] for position in batch]
