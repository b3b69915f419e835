"""Builds the tokenizer of tokenizer.json, with the changes that transformers makes to it.

transformers takes some settings from tokenizer_config.json instead, and which ones depends on the
tokenizer's class. Where no class is named, each setting that is written down counts.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from dataflow.pretrained.files import Pretrained, import_extra
from tensor_map.process.interruptions import reraise_interruption

SETTINGS = "tokenizer_config.json"

#: The classes that follow `add_bos_token` and `add_eos_token`, with the default of the first.
_ADDS_START = {"Llama": True, "CodeLlama": True, "Gemma": True, "Cohere": True, "GPTNeoX": False}
#: The classes that set the options of a BertNormalizer.
_LIKE_BERT = frozenset(
    {"Bert", "ConvBert", "DistilBert", "Electra", "Funnel", "LayoutLM", "MobileBert", "MPNet"}
    | {"RoFormer", "Splinter", "SqueezeBert"}
)
#: Each such setting, with the option that it sets and its default.
_NORMALIZER_OPTIONS = {
    "do_lower_case": ("lowercase", True),
    "strip_accents": ("strip_accents", None),
    "tokenize_chinese_chars": ("handle_chinese_chars", True),
}
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def build_tokenizer(
    files: Pretrained,
    truncation: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Any:
    """It never pads. It truncates only by `truncation`, a rule in tokenizer.json's form.

    `overrides` take the place of settings in tokenizer_config.json.
    """
    tokenizers = import_extra("tokenizers")
    if not files.read_json("tokenizer.json"):
        raise files.missing("tokenizer.json")
    settings = {**files.read_json(SETTINGS), **(overrides or {})}
    if settings.get("split_special_tokens"):
        raise files.unreadable(SETTINGS, "split_special_tokens is not supported")
    try:
        description = _Description(files, settings).amended()
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"an entry is missing or of the wrong kind ({error!r})"
        raise files.unreadable(f"tokenizer.json with {SETTINGS}", cause) from error
    text = json.dumps(description | {"padding": None, "truncation": truncation})
    try:
        tokenizer = tokenizers.Tokenizer.from_str(text)
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from 1.0
    except Exception as error:  # older releases raise nothing narrower
        reraise_interruption(error)
        raise files.unreadable("tokenizer.json", error) from error


def special_tokens(files: Pretrained) -> dict[str, str]:
    """The text of `bos_token`, `eos_token` and their like, by those names."""
    named = files.read_json(SETTINGS)
    if "added_tokens_decoder" not in named:  # an older layout, which keeps them apart
        named = named | files.read_json("special_tokens_map.json")
    texts = {name: _text_of(token) for name, token in named.items() if name.endswith("_token")}
    return {name: text for name, text in texts.items() if isinstance(text, str) and text}


def _text_of(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


class _Description:
    """tokenizer.json's content. Its parts are replaced, never changed, since `files` keeps them."""

    def __init__(self, files: Pretrained, settings: Mapping[str, Any]) -> None:
        self._files, self._settings = files, settings
        self._parts = dict(files.read_json("tokenizer.json"))
        self._special = special_tokens(files)
        named = settings.get("tokenizer_class") or ""
        self._family = named.removesuffix("Fast").removesuffix("Tokenizer")
        vocabulary = self._parts["model"]["vocab"]
        if isinstance(vocabulary, list):  # of a Unigram model: each piece with its score
            vocabulary = {piece: number for number, (piece, _) in enumerate(vocabulary)}
        self._vocabulary: dict[str, int] = vocabulary
        self._added = {one["content"]: one for one in self._parts.get("added_tokens") or ()}

    def amended(self) -> dict[str, Any]:
        self._add_tokens()
        self._set_normalizer()
        self._set_prefix_space()
        self._set_start_and_end()
        return self._parts

    def _flag(self, key: str, default: bool) -> bool:
        return self._files.flag(SETTINGS, key, self._settings.get(key), default)

    def _add_tokens(self) -> None:
        """Those that only the settings list, and the special ones, which are never split."""
        for number, token in (self._settings.get("added_tokens_decoder") or {}).items():
            flags = {flag: bool(token.get(flag)) for flag in _TOKEN_FLAGS}
            self._added[token["content"]] = {"id": int(number), "content": token["content"]} | flags
        further = map(_text_of, self._settings.get("additional_special_tokens") or ())
        for text in (*self._special.values(), *further):
            if text not in self._added and text in self._vocabulary:
                flags = dict.fromkeys(_TOKEN_FLAGS, False) | {"special": True}
                self._added[text] = {"id": self._vocabulary[text], "content": text} | flags
        self._parts["added_tokens"] = sorted(self._added.values(), key=lambda one: one["id"])

    def _set_normalizer(self) -> None:
        normalizer = dict(self._parts.get("normalizer") or {})
        if normalizer.get("type") != "BertNormalizer":
            return
        for key, (option, default) in _NORMALIZER_OPTIONS.items():
            if self._family in _LIKE_BERT or (not self._family and key in self._settings):
                is_given = self._settings.get(key) is not None
                normalizer[option] = self._flag(key, False) if is_given else default
        self._parts["normalizer"] = normalizer

    def _set_prefix_space(self) -> None:
        if self._settings.get("add_prefix_space") is None:
            return
        adds, splitter = self._flag("add_prefix_space", False), self._parts.get("pre_tokenizer")
        kind = splitter["type"] if splitter else None
        if splitter and kind == "ByteLevel":
            self._parts["pre_tokenizer"] = splitter | {"add_prefix_space": adds}
        elif self._family == "Llama" and not adds:
            if splitter and kind == "Metaspace":
                options = {"add_prefix_space": False, "prepend_scheme": "never"}
                self._parts["pre_tokenizer"] = splitter | options
            normalizer = self._parts.get("normalizer") or {}
            if steps := normalizer.get("normalizers"):
                kept = [step for step in steps if step["type"] != "Prepend"]
                self._parts["normalizer"] = normalizer | {"normalizers": kept}

    def _set_start_and_end(self) -> None:
        is_written = not {"add_bos_token", "add_eos_token"}.isdisjoint(self._settings)
        if self._family not in _ADDS_START and (self._family or not is_written):
            return
        start = self._tokens_to_add("bos_token", _ADDS_START.get(self._family, False))
        end = self._tokens_to_add("eos_token", False)

        def wrapped(sequence: str, type_id: int) -> list[dict[str, Any]]:
            before, after = (
                [{"SpecialToken": {"id": text, "type_id": type_id}} for text in texts]
                for texts in (start, end)
            )
            return [*before, {"Sequence": {"id": sequence, "type_id": type_id}}, *after]

        self._parts["post_processor"] = {
            "type": "TemplateProcessing",
            "single": wrapped("A", 0),
            "pair": wrapped("A", 0) + wrapped("B", 1),
            "special_tokens": {
                text: {"id": text, "ids": [self._added[text]["id"]], "tokens": [text]}
                for text in (*start, *end)
            },
        }

    def _tokens_to_add(self, name: str, by_default: bool) -> list[str]:
        """The text of that special token, if each sequence gets it."""
        if not self._flag(f"add_{name}", by_default):
            return []
        if self._special.get(name) not in self._added:
            raise self._files.unreadable(
                SETTINGS, f"add_{name} is on, but {name} names no token of the vocabulary"
            )
        return [self._special[name]]
