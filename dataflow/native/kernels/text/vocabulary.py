"""Words by their code points, in a hash table that kernels read without the GIL."""

from __future__ import annotations

from collections.abc import Collection
from typing import Annotated, NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, Out, Record
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.jit.kernel import kernel
from dataflow.native.jit.running import run_now
from tensor_map.dtypes import INT32, INT64, Array

UNKNOWN = -1
_MULTIPLIER = 0x1E3779B97F4A7C15  # odd, with its bits well mixed


class WordTable(NamedTuple):
    codes: Array  # of all the words, end to end
    starts: Array  # of each word among them, and then their end
    slots: Array  # each word's number, or UNKNOWN; at least half are empty


class Vocabulary(Record):
    codes: Annotated[In, INT32]
    starts: Annotated[In, INT64]
    slots: Annotated[In, INT32]
    mask: Int  # one less than the count of slots, which is a power of two


def vocabulary_of(table: WordTable) -> Vocabulary:
    return Vocabulary(**table._asdict(), mask=len(table.slots) - 1)


def word_table(words: Collection[str]) -> WordTable:
    """The words differ from each other, and are numbered in their order."""
    text = "".join(words) + "\0"
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), INT32)
    starts = np.cumsum([0, *map(len, words)], dtype=INT64)
    table = WordTable(codes, starts, np.full(2 << len(words).bit_length(), UNKNOWN, INT32))
    run_now(insert_words(words=vocabulary_of(table), slots=table.slots, count=len(words)))
    return table


def _first_slot(k: Builder, codes: Pointer, length: Value, words: Vocabulary) -> Value:
    mixed = k.variable(0)
    with k.loop(length) as position:
        mixed.value = (mixed.value + codes[position].astype(INT64)) * _MULTIPLIER
    return (mixed.value >> 32) & words.mask


@kernel
def insert_words(k: Builder, words: Vocabulary, slots: Annotated[Out, INT32], count: Int) -> None:
    """`slots` are the vocabulary's own."""
    with k.loop(count) as number:
        start = words.starts[number]
        length = words.starts[number + 1] - start
        slot = k.variable(_first_slot(k, words.codes + start, length, words))
        with k.while_(lambda: slots[slot.value] != UNKNOWN):
            slot.value = (slot.value + 1) & words.mask
        slots[slot.value] = number.astype(INT32)


def number_of(k: Builder, codes: Pointer, length: Value, words: Vocabulary) -> Value:
    """The number of the word that has these code points, or UNKNOWN."""
    slot, found = k.variable(_first_slot(k, codes, length, words)), k.variable(UNKNOWN)
    with k.while_(lambda: (words.slots[slot.value] != UNKNOWN) & (found.value == UNKNOWN)):
        number = words.slots[slot.value].astype(INT64)
        start = words.starts[number]
        with k.when(words.starts[number + 1] - start == length):
            differences = k.variable(k.constant(0, INT32))
            with k.loop(length) as position:
                differences.value |= words.codes[start + position] ^ codes[position]
            found.value = (differences.value == 0).where(number, UNKNOWN)
        slot.value = (slot.value + 1) & words.mask
    return found.value
