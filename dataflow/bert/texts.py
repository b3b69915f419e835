"""From texts to token ids, as sentence-transformers prepares them."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from dataflow.bert.modules import (
    ENCODER_SETTINGS,
    MODEL_SETTINGS,
    encoder_settings,
    tokenizer_overrides,
)
from dataflow.bert.tokens import TYPES
from dataflow.bert.truncation import truncation_rule
from dataflow.misspellings import suggestion
from dataflow.pretrained import Pretrained, build_tokenizer
from tensor_map.errors import FeedError


class Encoded(NamedTuple):
    ids: list[int]
    types: list[int]


class TextEncoder:
    """A tokenizer, with the prompts that go before a text."""

    def __init__(self, files: Pretrained, fixed_length: int | None) -> None:
        overrides = tokenizer_overrides(files)
        truncation = truncation_rule(files, overrides, fixed_length)
        self._tokenizer = build_tokenizer(files, truncation, overrides)
        lowers_case = encoder_settings(files).get("do_lower_case")
        self._lowers_case = files.flag(ENCODER_SETTINGS, "do_lower_case", lowers_case, False)
        inputs = files.read_json("tokenizer_config.json").get("model_input_names")
        has_one_type = files.read_json("config.json").get("type_vocab_size") == 1
        self._gives_types = not has_one_type and (not isinstance(inputs, list) or TYPES in inputs)

        prompts = files.read_section(MODEL_SETTINGS, "prompts")
        self._prompts = {name: str(text or "") for name, text in prompts.items()}
        self._default_name = files.read_json(MODEL_SETTINGS).get("default_prompt_name")
        if self._default_name not in (None, *self._prompts):
            cause = f"default_prompt_name {self._default_name!r} is not among its prompts"
            raise files.unreadable(MODEL_SETTINGS, cause)

    def choose_prompt(self, prompt: str | None, name: str | None) -> str:
        if prompt is not None:
            if name is not None:
                raise FeedError("give a prompt or a prompt_name, not both")
            return checked_text(prompt, "prompt")
        name = self._default_name if name is None else name
        if name not in (None, *self._prompts):
            raise FeedError(f"the model has no prompt {name!r}{suggestion(name, self._prompts)}")
        return "" if name is None else self._prompts[name]

    def encode(self, texts: Sequence[str], first: str | None = None) -> list[Encoded]:
        """Each text alone, or as the second of a pair with `first`."""
        if self._lowers_case:
            texts, first = [text.lower() for text in texts], first and first.lower()
        items = texts if first is None else [(first, text) for text in texts]
        return [
            Encoded(one.ids, one.type_ids if self._gives_types else [0] * len(one.ids))
            for one in self._tokenizer.encode_batch(items)
        ]

    def tokens_in_prompt(self, prompt: str) -> int:
        """With the special tokens before it, but not the one that would end it."""
        ids = self.encode([prompt])[0].ids if prompt else []
        last, decode = ids[-1:], self._tokenizer.decode
        ends_specially = decode(last) != decode(last, skip_special_tokens=False)
        return len(ids) - bool(ends_specially)


def checked_text(text: Any, what: str) -> str:
    if not isinstance(text, str):
        raise FeedError(f"{what} is {type(text).__name__}; expected str")
    return text


def checked_texts(texts: Any) -> list[str]:
    if not isinstance(texts, Iterable) or isinstance(texts, str | bytes):
        raise FeedError(f"texts is a list of strings; got {reprlib.repr(texts)}")
    return [checked_text(text, f"text {position}") for position, text in enumerate(texts)]
