"""BertModel."""

from __future__ import annotations

import bisect
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from dataflow.bert.pooling import Pooling, read_pooling
from dataflow.bert.tokens import IDS, MASK, fixed_size, match_inputs, padded, read_rows
from dataflow.bert.truncation import truncation_rule
from dataflow.loading.files import Source
from dataflow.pretrained import Pretrained, import_extra
from dataflow.session import InferenceSession
from tensor_map.dtypes import FLOAT32, Array
from tensor_map.errors import DataflowError, ExecutionError, FeedError, ShapeError

_BATCH_TOKENS = 512  # enough to amortise reading the weights; more only spills the caches
_TEXTS_AT_A_TIME = 4096  # tokenised and sorted together
_QUIET_SECONDS = 2  # before a progress bar appears


class BertModel:
    """An encoder that takes token ids, and at most an attention mask and token types besides."""

    _pooling = Pooling()
    _lowers_case = False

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
        self._tokenizer: Any = None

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
        model._tokenizer = files.tokenizer(truncation_rule(files, model._fixed_length))
        model._pooling = read_pooling(files)
        model._lowers_case = bool(files.read_json("sentence_bert_config.json").get("do_lower_case"))
        return model

    def run(
        self, ids: Any, attention_mask: Any = None, token_type_ids: Any = None
    ) -> dict[str, Array]:
        """The outputs by name, for one sequence or a ragged batch. They keep their batch axis."""
        rows = read_rows(ids, attention_mask, token_type_ids)
        lengths = list(map(len, rows[IDS]))
        self._check_length(lengths)
        if MASK not in self._inputs and min(lengths) < (self._fixed_length or max(lengths)):
            message = f"the model has no {MASK} input, so padding will affect its results"
            warnings.warn(message, stacklevel=2)
        try:
            outputs = self._run_rows(rows)
        except (ShapeError, ExecutionError):
            self._longest = self._longest or self._find_longest(rows[IDS][0][0], max(lengths))
            self._check_length(lengths)
            raise
        return dict(zip(self._output_names, outputs, strict=True))

    def embed(self, texts: str | Iterable[str], *, progress: bool = True) -> Array:
        """A unit vector for each text, pooled and truncated as the model's files say."""
        if self._tokenizer is None:
            raise DataflowError("embed needs a tokenizer: load with BertModel.from_pretrained")
        if isinstance(texts, str):
            vector: Array = self.embed([texts], progress=False)[0]
            return vector
        texts = list(texts)
        for position, text in enumerate(texts):
            if not isinstance(text, str):
                raise FeedError(f"text {position} is {type(text).__name__}; expected str")
        if not texts:
            return self.embed(["a"], progress=False)[:0]
        if self._lowers_case:
            texts = [text.lower() for text in texts]
        vectors = None
        bar = import_extra("tqdm.auto").tqdm
        with bar(total=len(texts), unit="text", delay=_QUIET_SECONDS, disable=not progress) as done:
            for positions, sequences in self._batches(texts):
                pooled = self._pooling.unit_vectors(self.run(sequences), list(map(len, sequences)))
                if vectors is None:
                    vectors = np.empty((len(texts), pooled.shape[1]), FLOAT32)
                vectors[positions] = pooled
                done.update(len(positions))
        assert vectors is not None
        return vectors

    def _run_rows(self, rows: Mapping[str, Sequence[Array]]) -> list[Array]:
        count, size = len(rows[IDS]), self._fixed_batch
        length = self._fixed_length or max(map(len, rows[IDS]))
        feeds = {one.name: padded(rows[role], length, one) for role, one in self._inputs.items()}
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

    def _batches(self, texts: list[str]) -> Iterator[tuple[list[int], list[list[int]]]]:
        """Positions and token ids of texts of like length, the longest first."""
        for start in range(0, len(texts), _TEXTS_AT_A_TIME):
            encodings = self._tokenizer.encode_batch(texts[start : start + _TEXTS_AT_A_TIME])
            sequences = {position: one.ids for position, one in enumerate(encodings, start)}
            waiting = sorted(sequences, key=lambda position: len(sequences[position]))
            while waiting:
                length = len(sequences[waiting[-1]])
                if not length:
                    raise FeedError(f"text {waiting[-1]} has no tokens")
                shortest = length - length // 8 if MASK in self._inputs else length
                batch = waiting[-(self._fixed_batch or max(_BATCH_TOKENS // length, 1)) :]
                batch = [position for position in batch if len(sequences[position]) >= shortest]
                del waiting[-len(batch) :]
                yield batch, [sequences[position] for position in batch]
