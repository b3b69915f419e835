"""MurmurHash3, in its 32-bit form, which skl2onnx writes for FeatureHasher."""

from __future__ import annotations

from typing import Any

import numpy as np

from nodes.node import Node
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.input_types import taking
from tensor_map.dtypes import INT32, INT64, STRING, Array
from tensor_map.sizes.specs import TensorSpec

HASH_WORD = np.dtype("<u4")
_NUMBERS = [np.dtype(code) for code in ("i4", "u4", "i8", "u8", "f4", "f8")]


@implements("MurmurHash3", domain=MICROSOFT_DOMAIN)
class MurmurHash3(Node):
    """Hashes a number's own bytes, or a string's UTF-8."""

    seed: int = 0
    positive: bool = True

    input_rules = taking(x=[*_NUMBERS, STRING])

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        return x.with_dtype(HASH_WORD if self.positive else INT32)

    def compute(self, x: Array) -> Array:
        if x.dtype == STRING:
            keys = [text.encode("utf-8", "surrogateescape") for text in x.flat]
            lengths = np.fromiter(map(len, keys), INT64, len(keys))
            data = b"".join([key + bytes(-len(key) % HASH_WORD.itemsize) for key in keys])
        else:
            lengths, data = np.full(x.size, x.itemsize), x.tobytes()
        hashes = _hashes(np.frombuffer(data, HASH_WORD), lengths, self.seed % 2**32)
        return hashes.view(HASH_WORD if self.positive else INT32).reshape(x.shape)


def _hashes(words: Array, lengths: Array, seed: int) -> Array:
    """`words` holds the keys in turn, each padded to a whole word. `lengths` are in bytes."""
    mixed = scrambled(words)
    whole_words, has_tail = lengths // HASH_WORD.itemsize, lengths % HASH_WORD.itemsize > 0
    ends = np.cumsum(whole_words + has_tail)
    starts = ends - whole_words - has_tail
    hashes = np.full(len(lengths), seed, HASH_WORD)
    keys = np.arange(len(lengths))
    for word in range(whole_words.max(initial=0)):
        keys = keys[whole_words[keys] > word]
        hashes[keys] = absorbed(hashes[keys], mixed[starts[keys] + word])
    hashes[has_tail] ^= mixed[ends[has_tail] - 1]
    return np.asarray(finished(hashes ^ lengths.astype(HASH_WORD)))


def scrambled(word: Any) -> Any:
    """Like the next two, on unsigned 32-bit integers: an array of them, or a kernel's value."""
    return _rotate(word * 0xCC9E2D51, 15) * 0x1B873593


def absorbed(state: Any, scrambled_word: Any) -> Any:
    return _rotate(state ^ scrambled_word, 13) * 5 + 0xE6546B64


def finished(state: Any) -> Any:
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ (state >> shift)) * factor
    return state


def _rotate(word: Any, bits: int) -> Any:
    return (word << bits) | (word >> (32 - bits))
