"""Decoder."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from dataflow.execution.executor import Executor
from dataflow.generation.chat_template import checked_messages, render_chat
from dataflow.generation.configuration import Configuration, named_model_file, read_configuration
from dataflow.generation.interface import DecoderInterface
from dataflow.generation.last_position import with_last_logits
from dataflow.generation.options import Options, choose_options, count, token_ids
from dataflow.generation.penalties import Penalties
from dataflow.generation.reader import Reader
from dataflow.generation.rotary_tables import positions_in_tables, short_context
from dataflow.generation.sampling import Sampler
from dataflow.generation.text import pieces_of_text, without_stray_spaces
from dataflow.generation.whole_caches import with_whole_caches
from dataflow.graph.graph import Graph
from dataflow.planning.request import Request
from dataflow.pretrained import Pretrained, build_tokenizer, special_tokens
from dataflow.session import InferenceSession
from dataflow.sources import Source
from tensor_map.errors import DataflowError, FeedError


class _Generation(NamedTuple):
    """A call's checked arguments."""

    prompt: list[int]
    max_tokens: int | None
    ends: frozenset[int]
    options: Options


class Decoder:
    """A decoder-only language model, as optimum or onnxruntime-genai exports it.

    `end_tokens`, `context_length` and `defaults` come from the files beside the model, and may be
    set. Any number of generations may be under way at once, from any threads.
    """

    def __init__(self, path_or_session: Source | InferenceSession) -> None:
        self.session = (
            path_or_session
            if isinstance(path_or_session, InferenceSession)
            else InferenceSession(path_or_session)
        )
        whole = self.session._main.request
        graph = with_whole_caches(whole.graph, whole.engine.settings.memory_limit)
        self._interface = DecoderInterface(graph)
        self._executor = _for_generation(whole, graph, list(self._interface.carry))
        self._idle: list[Reader] = []
        self._tokenizer: Any = None
        self._configure(
            Pretrained.around(path_or_session)
            if isinstance(path_or_session, str | os.PathLike)
            else None
        )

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
        path = files.model_file(named_model_file(files) if file is None else file)
        decoder = cls(InferenceSession(path, **session_options))
        decoder._configure(files)
        return decoder

    def generate(
        self,
        ids: Iterable[int],
        *,
        max_tokens: int | None = None,
        stop: Iterable[int] | int | None = None,
        temperature: float | None = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> Iterator[int]:
        """The tokens that follow `ids`, each computed when it is asked for.

        It ends after `max_tokens`, when the context is full, or at a token of `stop`, which it does
        not yield. `stop=None` means `end_tokens`, and `()` none. Temperature 0 is greedy, and None
        the model's own. Any option that is not given has its value in `defaults`.
        """
        options |= {"top_k": top_k, "top_p": top_p, "seed": seed}
        return self._tokens(self._checked(ids, max_tokens, stop, temperature, **options))

    def stream(self, text: str, **options: Any) -> Iterator[str]:
        """The text that follows `text`, in pieces. It takes the options of `generate`."""
        if not isinstance(text, str):
            raise FeedError(f"text is a string; got {type(text).__name__}")
        prompt = list(self._loaded_tokenizer().encode(text).ids)
        return self._pieces(prompt, self.generate(prompt, **options))

    def chat(
        self,
        messages: Iterable[Mapping[str, Any]] | str,
        *,
        variables: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Iterator[str]:
        """The reply to messages with a `role` and a `content`, in pieces.

        It takes the options of `generate`. `variables`, such as `tools`, go to the chat template.
        What the messages share with the latest generation is not computed again.
        """
        messages, variables = checked_messages(messages), dict(variables or {})
        prompt = self.encode_chat(messages, variables=variables)
        if options.get("stop") is None:
            end_of_turn = special_tokens(self._loaded_files()).get("eos_token")
            end = end_of_turn and self._loaded_tokenizer().token_to_id(end_of_turn)
            options["stop"] = [*self.end_tokens, *([] if end is None else [end])]
        settled = 0
        if self._interface.fixed_states:  # the next turn may spell this reply's opening otherwise
            variables["add_generation_prompt"] = False
            settled = len(self.encode_chat(messages, variables=variables))
        generation = self._checked(prompt, **options)
        return self._pieces([], self._tokens(generation, reuses=True, settled=settled))

    def encode_chat(
        self,
        messages: Iterable[Mapping[str, Any]] | str,
        *,
        variables: Mapping[str, Any] | None = None,
    ) -> list[int]:
        """The prompt that `chat` continues, as token ids."""
        variables = {"add_generation_prompt": True, **(variables or {})}
        text = render_chat(self._loaded_files(), checked_messages(messages), variables)
        return list(self._loaded_tokenizer().encode(text, add_special_tokens=False).ids)

    def _configure(self, files: Pretrained | None) -> None:
        configuration = Configuration() if files is None else read_configuration(files)
        self._files = files
        self.end_tokens = configuration.end_tokens
        self.defaults = dict(configuration.defaults)
        lengths = (configuration.context_length, positions_in_tables(self.session.graph))
        self.context_length = min(filter(None, lengths), default=None)
        self._short_context = short_context(self.session.graph) or configuration.short_context

    def _loaded_files(self) -> Pretrained:
        if self._files is None:
            raise DataflowError("text needs a tokenizer: load with Decoder.from_pretrained")
        return self._files

    def _loaded_tokenizer(self) -> Any:
        if self._tokenizer is None:
            self._tokenizer = build_tokenizer(self._loaded_files())
        return self._tokenizer

    def _pieces(self, context: list[int], tokens: Iterator[int]) -> Iterator[str]:
        pieces, files = pieces_of_text(self._tokenizer, context, tokens), self._loaded_files()
        cleans_up = files.read_json("tokenizer_config.json").get("clean_up_tokenization_spaces")
        # BPE keeps a text's own spaces, so transformers leaves those alone.
        keeps_spaces = "merges" in files.read_section("tokenizer.json", "model")
        return without_stray_spaces(pieces) if cleans_up and not keeps_spaces else pieces

    def _checked(
        self,
        ids: Iterable[int],
        max_tokens: int | None = None,
        stop: Iterable[int] | int | None = None,
        temperature: float | None = 0,
        **given: Any,
    ) -> _Generation:
        prompt = list(token_ids(ids, "ids"))
        stop = self.end_tokens if stop is None else stop
        ends = frozenset(token_ids(stop if isinstance(stop, Iterable) else [stop], "stop"))
        if temperature is not None:
            if given.get("do_sample") and not temperature:
                raise FeedError("do_sample needs a temperature above 0, or None for the model's")
            given = {"temperature": temperature, "do_sample": bool(temperature)} | given
        if max_tokens is not None:
            given["max_new_tokens"] = count(max_tokens, "max_tokens")
        options = choose_options(self.defaults, given)
        self._check_prompt(prompt)
        limits = [options.max_new_tokens]
        if options.max_new_tokens is None and options.max_length is not None:
            limits.append(options.max_length - len(prompt))
        if self.context_length is not None:
            limits.append(self.context_length - len(prompt) + 1)
        most = min((limit for limit in limits if limit is not None), default=None)
        return _Generation(prompt, most, ends, options)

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
        self, generation: _Generation, reuses: bool = False, settled: int = 0
    ) -> Iterator[int]:
        """If it `reuses`, it starts from what the latest generation has read of the prompt.

        The next one is likely to share the prompt's first `settled` tokens.
        """
        prompt, max_tokens, ends, options = generation
        sampler, penalties = Sampler(options), Penalties(options, len(prompt), ends)
        reader, tokens = self._take_reader(), list(prompt)
        if reuses and not self._changes_tables(len(reader.tokens), len(prompt)):
            reader.rewind(prompt)
        else:
            reader.forget()
        if len(reader.tokens) < settled < len(prompt) and self._short_context is None:
            reader.read(prompt[len(reader.tokens) : settled], self.context_length)
            reader.mark()
        try:
            for _ in itertools.count() if max_tokens is None else range(max_tokens):
                if self._changes_tables(len(reader.tokens), len(tokens)):
                    reader.forget()
                logits = reader.read(tokens[len(reader.tokens) :], self.context_length)
                token = sampler.choose(penalties.apply(logits, tokens))
                if token in ends:
                    break
                yield token
                tokens.append(token)
        except GeneratorExit:  # at a yield; after an error, the reader's state is not to be trusted
            pass
        self._idle[:] = [reader]

    def _changes_tables(self, read: int, length: int) -> bool:
        """Whether the keys of the tokens that were read are turned otherwise at this length."""
        short = self._short_context
        return short is not None and read > 0 and (read > short) != (length > short)

    def _take_reader(self) -> Reader:
        try:
            return self._idle.pop()
        except IndexError:
            return Reader(self._executor, self._interface)


def _for_generation(whole: Request, graph: Graph, presents: list[str]) -> Executor:
    """`graph` is `whole`'s with whole caches. Of the logits, it computes the last."""
    limit, fallback = whole.engine.settings.memory_limit, whole.fallback_graph
    cut_fallback = fallback and functools.cache(
        lambda: with_last_logits(with_whole_caches(fallback(), limit), presents, limit)
    )
    return Executor(Request(with_last_logits(graph, presents, limit), whole.engine, cut_fallback))
