"""Turns a stream of tokens into a stream of text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

_TOKENS_OF_CONTEXT = 4
_MOST_BYTES = 4  # in a character
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
#: Where transformers' `clean_up_tokenization_spaces` finds spaces to drop.
_SPACED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


def pieces_of_text(tokenizer: Any, prompt: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
    """Tokens are decoded after a few earlier ones, which decide the spaces before them.

    A character whose bytes are spread over several tokens is held back until it is whole.
    """
    shown, pending, piece = _context(tokenizer, list(prompt)), [], ""
    for token in tokens:
        pending.append(token)
        before, whole = tokenizer.decode(shown), tokenizer.decode(shown + pending)
        # One stray byte spoils a whole run of byte tokens, of which some may be shown already.
        piece = whole[len(before) :] if whole.startswith(before) else tokenizer.decode(pending)
        if piece and not piece.endswith(_INCOMPLETE):
            yield piece
            shown, pending, piece = pending, [], ""
    if piece:
        yield piece


def without_stray_spaces(pieces: Iterable[str]) -> Iterator[str]:
    """Drops the spaces before punctuation and contractions. What may become one is held back."""
    held = ""
    for piece in pieces:
        held += piece
        for spaced in _SPACED:
            held = held.replace(spaced, spaced.strip())
        start = held.rfind(" ")
        if start < 0 or not any(spaced.startswith(held[start:]) for spaced in _SPACED):
            start = len(held)
        if start:
            yield held[:start]
        held = held[start:]
    if held:
        yield held


def _context(tokenizer: Any, prompt: list[int]) -> list[int]:
    """The prompt's last tokens, from one that starts a character. They hold some text."""
    text = tokenizer.decode(prompt)
    for count in range(_TOKENS_OF_CONTEXT, _TOKENS_OF_CONTEXT + _MOST_BYTES):
        end = tokenizer.decode(prompt[-count:])
        if end and text.endswith(end):
            return prompt[-count:]
    return prompt
