"""Words by their code points, in a hash table that kernels read without the GIL."""

from __future__ import annotations

import encodings.utf_32_le  # noqa: F401  # or its first use imports it, and may lose a time-out
from collections.abc import Collection
from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.loops import fold
from dataflow.native.codegen.parameters import In, Record
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.kernels.ml.keys import MULTIPLIER, Keys, find_key, hashed_keys
from tensor_map.dtypes import INT32, INT64
from tensor_map.sizes.specs import freeze


class Vocabulary(Record):
    """A word's key is the number whose digits, in base `MULTIPLIER`, are its code points."""

    characters: Annotated[In, INT32]  # of all the words, end to end
    starts: Annotated[In, INT64]  # of each word among them, and then their end
    keys: Keys


def vocabulary_of(words: Collection[str]) -> Vocabulary:
    """The words differ from each other, and are numbered in their order."""
    text = "".join(words) + "\0"
    characters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), INT32)
    lengths = np.fromiter(map(len, words), INT64, len(words))
    starts = np.append(0, np.cumsum(lengths))
    codes, unfinished = np.zeros(len(words), INT64), np.arange(len(words))
    for position in range(lengths.max(initial=0)):
        unfinished = unfinished[lengths[unfinished] > position]
        codes[unfinished] *= MULTIPLIER
        codes[unfinished] += characters[starts[unfinished] + position]
    return Vocabulary(characters=characters, starts=freeze(starts), keys=hashed_keys(codes))


def number_of(k: Builder, characters: Pointer, length: Value, words: Vocabulary) -> Value:
    """The number of the word that has these code points, or else the count of words."""

    def is_spelled_so(number: Value) -> Value:
        start = words.starts[number]
        is_as_long, own = words.starts[number + 1] - start == length, words.characters + start
        compared = is_as_long.where(length, 0)
        differences = fold(k, compared, lambda at: own[at] ^ characters[at], Value.__or__, 0)
        return is_as_long & (differences == 0)

    code = k.variable(0)
    with k.loop(length) as position:
        code.value = code.value * MULTIPLIER + characters[position].astype(INT64)
    return find_key(k, code.value, words.keys, is_spelled_so)
