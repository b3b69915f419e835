"""Turns a stream of tokens into a stream of text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

_TOKENS_OF_CONTEXT = 4
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


def pieces_of_text(tokenizer: Any, prompt: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
    """Tokens are decoded after a few earlier ones, which decide the spaces before them.

    A character whose bytes are spread over several tokens is held back until it is whole.
    """
    shown, pending, piece = list(prompt[-_TOKENS_OF_CONTEXT:]), [], ""
    for token in tokens:
        pending.append(token)
        piece = tokenizer.decode(shown + pending)[len(tokenizer.decode(shown)) :]
        if piece and not piece.endswith(_INCOMPLETE):
            yield piece
            shown, pending, piece = pending, [], ""
    if piece:
        yield piece
