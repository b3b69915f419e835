"""Tells whether a file still holds the same bytes. Its size and its time are no proof of that."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from dataflow.machine.symbols import as_function
from dataflow.machine.words import CHECKSUM_BLOCK, CHECKSUM_KEYS
from dataflow.prepared.hashing import digest_of
from tensor_map.dtypes import INT64, UINT8, Array
from tensor_map.memory.allocation import address_of
from tensor_map.memory.pages import give_back
from tensor_map.process.interruptions import suppress_own
from tensor_map.process.plain_thread import PlainThread

#: Gives the digest of one piece of a file.
Piece: TypeAlias = Callable[[], bytes]

_PIECE_BYTES = 4 << 20
_READ_BYTES = 256 << 10  # at a time, so that they stay in the processor's cache
_MOST_THREADS = 4


class Digester:
    """`symbol` is that of the checksum's kernel. Its `keys` are random, unless they are given."""

    def __init__(self, symbol: str, keys: bytes | None = None) -> None:
        self.symbol = symbol
        self.keys = keys or os.urandom(CHECKSUM_KEYS * CHECKSUM_BLOCK)
        self._keys = np.frombuffer(self.keys, UINT8)
        self._kernel = as_function(symbol)

    def pieces_of_file(self, path: str, start: int, stop: int) -> list[Piece]:
        starts = range(start, stop, _PIECE_BYTES)
        return [
            functools.partial(self._read, path, at, min(_PIECE_BYTES, stop - at)) for at in starts
        ]

    def pieces_of_mapping(self, blocks: Array, kept_bytes: int) -> list[Piece]:
        """The same for whole, mapped blocks. The pages after `kept_bytes` are let go."""
        return [
            functools.partial(self._look_at, blocks[at : at + _PIECE_BYTES], at < kept_bytes)
            for at in range(0, len(blocks), _PIECE_BYTES)
        ]

    def _read(self, path: str, start: int, nbytes: int) -> bytes:
        sums, space = [], np.empty(_READ_BYTES, UINT8)
        with open(path, "rb", buffering=0) as file:
            file.seek(start)
            for done in range(0, nbytes, _READ_BYTES):
                count = min(_READ_BYTES, nbytes - done)
                if file.readinto(space[:count].data) != count:
                    raise OSError(f"{path} ends sooner than it did")
                whole = count + -count % CHECKSUM_BLOCK
                space[count:whole] = 0
                sums.append(self._sums(space[:whole]).tobytes())
        return digest_of(b"".join(sums))

    def _look_at(self, blocks: Array, is_kept: bool) -> bytes:
        digest = digest_of(self._sums(blocks).data)
        if not is_kept:
            give_back(address_of(blocks), len(blocks))
        return digest

    def _sums(self, blocks: Array) -> Array:
        count = len(blocks) // CHECKSUM_BLOCK
        sums = np.empty(count * CHECKSUM_KEYS, INT64)
        words = [address_of(blocks), count, address_of(self._keys), address_of(sums)]
        arguments = np.array(words, INT64)
        self._kernel(address_of(arguments), 0, 1)
        return sums


def digests_of(groups: Sequence[Sequence[Piece]]) -> list[bytes]:
    """One for each group of pieces. Threads share the work."""
    waiting = [piece for group in groups for piece in group]
    found: dict[Piece, bytes] = {}

    def work() -> None:
        while waiting:
            with suppress_own(OSError, IndexError):
                piece = waiting.pop()
                found[piece] = piece()

    count = min(os.cpu_count() or 1, _MOST_THREADS, len(waiting) // 4) - 1
    helpers = [PlainThread(work) for _ in range(count)]
    work()
    for helper in helpers:
        helper.join()
    if len(found) < sum(map(len, groups)):
        raise OSError("a file cannot be read to its end")
    return [digest_of(b"".join(found[piece] for piece in group)) for group in groups]
