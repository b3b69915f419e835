"""The regular expressions in models, which are RE2's.

Python's `re` has other classes, prefers the first match to the longest, and can take exponential
time. It is much quicker to call, though, so it serves the few forms on which the two must agree.
"""

from __future__ import annotations

import encodings.utf_32_le  # noqa: F401  # or its first use imports it, and may lose a time-out
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensor_map.dtypes import Array
from tensor_map.errors import ModelError
from tensor_map.process.uninterrupted import imported

_ESCAPED = r"\\[!-/:-@\[-^`{-~dwnrt]"
_MEMBER = rf"""(?:a-z|A-Z|0-9|[\w !"#$%'()*+,./:;<=>?@{{}}]|{_ESCAPED})"""
_CHARACTER = rf"""(?:\[\^?{_MEMBER}+-?\]|{_ESCAPED}|[\w\t\n\r !"#%&',/:;<=>@`~-])"""
# A run of characters from one class. Greedy is longest there, and nothing backtracks far.
_RUN = re.compile(
    rf"({_CHARACTER})\1?(?:\+|\{{[1-9],\}})|\\b\\w(?:\\w)?(?:\+|\{{[1-9],\}})\\b", re.ASCII
)
_CLASS_RUN = re.compile(
    rf"(?P<one>{_CHARACTER}|\[[^\[\]]+\]|\\[sSDW]|\\p[A-Z]|\\p\{{\w+\}})"
    r"(?P<again>(?P=one))?(?:\+|\{(?P<least>[1-9]),\})",
    re.ASCII,
)
_ASCII_AND_ANOTHER = [chr(code) for code in range(129)]
_SEPARATOR = re.compile(rf"{_CHARACTER}\+?", re.ASCII)


class CharacterRuns(NamedTuple):
    """Tokens that are the longest runs of some characters, which a kernel can find.

    `members` has a flag for each code point, and its last stands for all that follow.
    """

    members: Array
    shortest: int = 1
    longest: int = sys.maxsize


def compile_re2(pattern: str, *, longest: bool = False) -> Any:
    """The pattern, for matching UTF-8 bytes."""
    try:
        re2 = imported("re2")
    except ImportError:
        raise ModelError(
            "its pattern needs google-re2: pip install 'onnx-dataflow[regex]'"
        ) from None
    options = re2.Options()
    options.longest_match = longest
    options.never_capture = True
    options.log_errors = False
    try:
        return re2.compile(pattern.encode(), options)
    except UnicodeEncodeError:
        raise ModelError(f"the pattern {pattern!r} is not UTF-8") from None
    except re2.error as error:
        (reason,) = error.args
        reason = reason.decode(errors="replace") if isinstance(reason, bytes) else reason
        raise ModelError(f"{pattern!r} is not a valid RE2 pattern: {reason!r}") from None


class Matches:
    """Finds the leftmost longest matches that have at least `shortest` characters."""

    def __init__(self, pattern: str, shortest: int) -> None:
        self.pattern = pattern
        self.shortest = shortest
        self.run = re.compile(pattern, re.ASCII) if _RUN.fullmatch(pattern) else None
        self.general = None if self.run else compile_re2(pattern, longest=True)
        self.blanking = _blanking_table(pattern)

    def __call__(self, text: str) -> list[str]:
        if self.blanking is not None:
            tokens = text.encode().translate(self.blanking).decode().split()
        elif self.run is not None:
            tokens = self.run.findall(text)
        else:
            return list(self._search(text.encode()))
        return tokens if self.shortest == 1 else _at_least(self.shortest, tokens)

    def character_runs(self) -> CharacterRuns | None:
        pattern = self.pattern.removeprefix(r"\b").removesuffix(r"\b") if self.run else self.pattern
        parts = _CLASS_RUN.fullmatch(pattern)
        if parts is None:
            return None
        one, least = parts["one"], int(parts["least"] or 1) + bool(parts["again"])
        if self.run is None:
            members = _members_by_re2(one)
        else:
            members = np.array([bool(re.match(one, c, re.ASCII)) for c in _ASCII_AND_ANOTHER])
        return CharacterRuns(members, max(least, self.shortest))

    def _search(self, data: bytes) -> Iterator[str]:
        general: Any = self.general
        position = 0
        while position < len(data) and (match := general.search(data, position)):
            start, position = match.span()
            token = data[start:position].decode()
            if len(token) >= self.shortest:
                yield token
            else:
                position = _after_character(data, start)


class Pieces:
    """Cuts text at each separator in turn, and keeps pieces of at least `shortest` characters."""

    def __init__(self, separators: Sequence[str], shortest: int) -> None:
        self.shortest = shortest
        simple = all(map(_SEPARATOR.fullmatch, separators))
        self.any_separator = re.compile("|".join(separators), re.ASCII) if simple else None
        self.general = [] if simple else [compile_re2(one, longest=True) for one in separators]

    def __call__(self, text: str) -> list[str]:
        if self.any_separator is not None:
            return _at_least(self.shortest, self.any_separator.split(text))
        pieces = [text]
        for separator in self.general:
            cut = [piece for whole in pieces for piece in _cut(whole.encode(), separator)]
            pieces = _at_least(self.shortest, cut)
        return pieces

    def character_runs(self) -> CharacterRuns | None:
        if self.any_separator is None:
            return None
        members = [not self.any_separator.match(character) for character in _ASCII_AND_ANOTHER]
        return CharacterRuns(np.array(members), self.shortest)


def _members_by_re2(character_class: str) -> Array:
    codes = np.arange(sys.maxunicode + 1, dtype="<u4")
    is_surrogate = (codes >= 0xD800) & (codes <= 0xDFFF)
    every_character = codes[~is_surrogate].tobytes().decode("utf-32-le").encode()
    found = b"".join(compile_re2(f"{character_class}+").findall(every_character))
    members = np.zeros(len(codes), bool)
    members[np.frombuffer(found.decode().encode("utf-32-le"), "<u4")] = True
    return members


def _blanking_table(pattern: str) -> bytes | None:
    """For runs of visible ASCII characters, a table that turns every other byte into a space."""
    if not re.fullmatch(rf"(?!\[\^){_CHARACTER}\+", pattern, re.ASCII):
        return None
    members = "".join(re.findall(pattern, "".join(map(chr, range(128))), re.ASCII))
    if any(map(str.isspace, members)):
        return None
    return bytes(code if chr(code) in members else ord(" ") for code in range(256))


def _cut(data: bytes, separator: Any) -> Iterator[str]:
    position = 0
    while position < len(data) and (match := separator.search(data, position)):
        start, end = match.span()
        yield data[position:start].decode()
        position = end if end > start else _after_character(data, start)
    yield data[position:].decode()


def _after_character(data: bytes, position: int) -> int:
    position += 1
    while position < len(data) and data[position] & 0xC0 == 0x80:
        position += 1
    return position


def _at_least(shortest: int, tokens: list[str]) -> list[str]:
    return [token for token in tokens if len(token) >= shortest]
