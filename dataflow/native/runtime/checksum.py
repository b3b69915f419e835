"""A keyed checksum that runs as fast as memory is read, where SHA-256 would be most of a start."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from dataflow.machine.words import CHECKSUM_BLOCK, CHECKSUM_KEYS
from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import across
from dataflow.native.jit.kernel import kernel

_UINT32, _UINT64 = np.dtype(np.uint32), np.dtype(np.uint64)


@kernel
def checksum_blocks(
    k: Builder,
    data: Annotated[In, _UINT32],
    blocks: Int,
    keys: Annotated[In, _UINT32],
    sums: Annotated[Out, _UINT64],
) -> None:
    """sums[block, n] = the sum of (a + its key) * (b + its key) over the block's pairs of words.

    This is the hash NH. With random keys, two blocks that differ have one such sum in common once
    in 2**32 times at most, whatever they hold.
    """
    words, lanes = CHECKSUM_BLOCK // _UINT32.itemsize, k.target.lanes(_UINT32)
    with k.loop(blocks) as block:
        totals = [k.variable(k.constant(0, _UINT64, lanes // 2)) for _ in range(CHECKSUM_KEYS)]
        with k.loop(0, words, lanes) as word:
            given = (data + block * words + word).load(lanes)
            for number, total in enumerate(totals):
                pairs = (given + (keys + number * words + word).load(lanes)).view(_UINT64)
                total.value += (pairs & 0xFFFFFFFF) * (pairs >> 32)
        for number, total in enumerate(totals):
            sums[block * CHECKSUM_KEYS + number] = across(total.value, Value.__add__)
