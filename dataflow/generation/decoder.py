"""Decoder."""

from __future__ import annotations

import functools
import os
import reprlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from dataflow.execution.executor import Executor
from dataflow.execution.growing_step import GrowingStep
from dataflow.generation.configuration import Configuration, positions_in_tables, read_configuration
from dataflow.generation.interface import LOGITS, Interface
from dataflow.generation.last_position import with_last_logits
from dataflow.generation.sampling import Sampler, check_count
from dataflow.generation.text import pieces_of_text
from dataflow.loading.files import Source
from dataflow.planning.drafting import Request
from dataflow.pretrained import Pretrained
from dataflow.session import InferenceSession
from tensor_map.errors import DataflowError, FeedError

_LEAST_CAPACITY = 2048  # tokens. Only those that are used take memory, and more means a new plan


class Decoder:
    """A decoder-only language model, as optimum or onnxruntime-genai exports it.

    `end_tokens` and `context_length` come from the files beside the model, and may be set. Any
    number of generations may be under way at once, from any threads.
    """

    def __init__(self, path_or_session: Source | InferenceSession) -> None:
        self.session = (
            path_or_session
            if isinstance(path_or_session, InferenceSession)
            else InferenceSession(path_or_session)
        )
        self._interface = Interface(self.session.graph)
        self._executor = _with_last_logits(self.session._main.request, list(self._interface.carry))
        self._idle: list[GrowingStep] = []
        self._files: Pretrained | None = None
        self._tokenizer: Any = None
        configuration = Configuration()
        if isinstance(path_or_session, str | os.PathLike):
            folder = Path(path_or_session).absolute().parent
            folder = folder.parent if folder.name == "onnx" else folder
            configuration = read_configuration(Pretrained(folder, None))
        self._configure(configuration)

    @classmethod
    def from_pretrained(
        cls,
        folder_or_hub_id: str | os.PathLike[str],
        *,
        file: str | None = None,
        revision: str | None = None,
        **session_options: Any,
    ) -> Self:
        """The model with its settings and tokenizer. `file` is by default `[onnx/]model.onnx`."""
        files = Pretrained(folder_or_hub_id, revision)
        decoder = cls(InferenceSession(files.model_file(file), **session_options))
        decoder._configure(read_configuration(files))
        decoder._files = files
        return decoder

    def generate(
        self,
        ids: Iterable[int],
        *,
        max_tokens: int,
        stop: Iterable[int] | int | None = None,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Iterator[int]:
        """The tokens that follow `ids`, each computed when it is asked for.

        It ends after `max_tokens`, when the context is full, or at a token of `stop`, which it does
        not yield. `stop=None` means `end_tokens`, and `()` none. Temperature 0 is greedy.
        """
        prompt = _token_ids(ids, "ids")
        check_count(max_tokens, "max_tokens")
        stop = self.end_tokens if stop is None else stop
        ends = frozenset(_token_ids(stop if isinstance(stop, Iterable) else [stop], "stop"))
        sampler = Sampler(temperature, top_k, top_p, seed)
        self._check_prompt(prompt)
        if self.context_length is not None:
            max_tokens = min(max_tokens, self.context_length - len(prompt) + 1)
        return self._tokens(prompt, max_tokens, ends, sampler)

    def stream(self, text: str, **options: Any) -> Iterator[str]:
        """The text that follows `text`, in pieces. It takes the options of `generate`."""
        if not isinstance(text, str):
            raise FeedError(f"text is a string; got {type(text).__name__}")
        if self._tokenizer is None:
            if self._files is None:
                raise DataflowError("text needs a tokenizer: load with Decoder.from_pretrained")
            self._tokenizer = self._files.tokenizer()
        prompt = list(self._tokenizer.encode(text).ids)
        return pieces_of_text(self._tokenizer, prompt, self.generate(prompt, **options))

    def _configure(self, configuration: Configuration) -> None:
        self.end_tokens = configuration.end_tokens
        lengths = (configuration.context_length, positions_in_tables(self.session.graph))
        self.context_length = min(filter(None, lengths), default=None)

    def _check_prompt(self, prompt: list[int]) -> None:
        if not prompt:
            raise FeedError("the prompt has no token")
        if self.context_length is not None and len(prompt) > self.context_length:
            raise FeedError(
                f"the prompt has {len(prompt)} tokens, "
                f"but the model's context holds only {self.context_length}"
            )
        vocabulary = self._interface.vocabulary
        if vocabulary is not None and max(prompt) >= vocabulary:
            raise FeedError(f"token {max(prompt)} is not in the vocabulary of {vocabulary}")

    def _tokens(
        self, prompt: list[int], count: int, ends: frozenset[int], sampler: Sampler
    ) -> Iterator[int]:
        step, seen, new = self._take_step(len(prompt)), 0, prompt
        try:
            for _ in range(count):
                if seen + len(new) > step.capacity:
                    state, step = step.state, self._take_step(seen + len(new))
                    step.reset(state)
                logits = step(self._interface.feeds(new, seen, step.capacity))[LOGITS]
                token = sampler.choose(logits.reshape(-1, logits.shape[-1])[-1])
                if token in ends:
                    return
                yield token
                # A model without a cache is given the whole text each time.
                seen, new = (
                    (seen + len(new), [token]) if self._interface.carry else (0, [*new, token])
                )
        finally:
            if not self._idle:
                self._idle.append(step)

    def _take_step(self, length: int) -> GrowingStep:
        """One with an empty state, and room for this many tokens and more."""
        try:
            step = self._idle.pop()
            if step.capacity >= length:
                step.reset()
                return step
        except IndexError:
            pass
        capacity = max(_LEAST_CAPACITY, 2 * length)
        capacity = min(capacity, max(self.context_length or capacity, length))
        interface, inputs = self._interface, self._executor.request.graph.inputs
        return GrowingStep(self._executor, inputs, interface.empty_state, interface.carry, capacity)


def _with_last_logits(whole: Request, presents: list[str]) -> Executor:
    limit, fallback = whole.engine.settings.memory_limit, whole.fallback_graph
    cut_fallback = fallback and functools.cache(
        lambda: with_last_logits(fallback(), presents, limit)
    )
    return Executor(
        Request(with_last_logits(whole.graph, presents, limit), whole.engine, cut_fallback)
    )


def _token_ids(given: Any, name: str) -> list[int]:
    """One sequence, or a batch that holds just one."""
    try:
        ids = np.asarray(given if isinstance(given, np.ndarray | str | bytes) else list(given))
    except (TypeError, ValueError):
        ids = np.asarray(None)
    ids = ids[0] if ids.ndim == 2 and len(ids) == 1 else ids
    if ids.ndim != 1 or (ids.size and (ids.dtype.kind not in "iu" or ids.min() < 0)):
        raise FeedError(f"{name} is one sequence of token ids; got {reprlib.repr(given)}")
    return list(ids.tolist())
