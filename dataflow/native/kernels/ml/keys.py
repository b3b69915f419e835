"""Hash tables of 64-bit codes, which NumPy lays out and kernels read without the GIL.

A code lies in the first free slot from its home on. No search wraps round: the last slot is free.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, Record
from dataflow.native.codegen.values import Value
from tensor_map.dtypes import BOOL, INT32, INT64, Array
from tensor_map.sizes.specs import freeze

MULTIPLIER = -0x61C8864680B583EB  # 2 ** 64 over the golden ratio: it spreads neighbours evenly
_SLOTS_PER_KEY = 3  # at least, so that few searches go past their home
_UNSIGNED = np.dtype(np.uint64)


class Keys(Record):
    """Numbered from 0. The number `count` stands for none, and is what a free slot holds."""

    codes: Annotated[In, INT64]
    slots: Annotated[In, INT32]
    shift: Int
    count: Int


def hashed_keys(codes: Array) -> Keys:
    count = len(codes)
    bits = max(1, (_SLOTS_PER_KEY * count).bit_length())
    homes = ((codes * MULTIPLIER).view(_UNSIGNED) >> 64 - bits).view(INT64)
    order, ranks = np.argsort(homes, kind="stable"), np.arange(count)
    taken = np.maximum.accumulate(homes[order] - ranks) + ranks
    slots = np.full(taken.max(initial=1 << bits) + 2, count, INT32)
    slots[taken] = order
    padded = np.append(codes, 0)  # a search reads a code for a free slot too
    return Keys(codes=freeze(padded), slots=freeze(slots), shift=64 - bits, count=count)


def find_key(
    k: Builder, code: Value, keys: Keys, confirm: Callable[[Value], Value] | None = None
) -> Value:
    """The number of the key with this code. `confirm` tells apart keys that share one."""
    home = (code * MULTIPLIER).view(_UNSIGNED) >> keys.shift.view(_UNSIGNED)
    slot = k.variable(home.view(INT64))

    def is_another() -> Value:
        number = keys.slots[slot.value].astype(INT64)
        is_taken, is_same = number != keys.count, keys.codes[number] == code
        if confirm is None:
            return is_taken & ~is_same
        is_confirmed = k.variable(k.constant(False, BOOL))
        with k.when(is_taken & is_same):
            is_confirmed.value = confirm(number)
        return is_taken & ~is_confirmed.value

    with k.while_(is_another):
        slot.value += 1
    return keys.slots[slot.value].astype(INT64)
