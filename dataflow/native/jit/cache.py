"""Compiled kernels on disk, one file each. Whatever goes wrong here costs only a compile.

A file is a checksum of its name and contents, a line of the symbols that the code imports, and an
object file.
"""

from __future__ import annotations

import functools
import hashlib

from dataflow import installation
from dataflow.cache_folder import BLOCK_BYTES, CacheFolder, chosen_folder
from dataflow.machine.symbols import ObjectCode
from tensor_map.process.interruptions import reraise_interruption, suppress_own

MOST_BYTES = 32 << 20
SUFFIX = ".kernel"
_CHECKSUM_BYTES = 32


class KernelCache:
    def __init__(self, folder: CacheFolder, most_bytes: int = MOST_BYTES) -> None:
        self.folder = folder
        self.most_bytes = most_bytes
        self._room = 0  # bytes that may be written before the folder is measured again

    def read(self, symbol: str) -> ObjectCode | None:
        try:
            with self.folder.open(symbol + SUFFIX) as file:
                checksum, contents = file.read(_CHECKSUM_BYTES), file.read(self.most_bytes)
        except OSError as error:
            reraise_interruption(error)
            return None
        if checksum != _checksum(symbol, contents):
            return None
        imports, _, object_file = contents.partition(b"\n")
        return ObjectCode(imports.decode().split(), object_file)

    def write(self, symbol: str, code: ObjectCode) -> None:
        contents = " ".join(code.imports).encode() + b"\n" + code.object_file
        with suppress_own(OSError):
            self.folder.prepare()
            if installation.is_as_imported():
                self._make_room(_CHECKSUM_BYTES + len(contents) + BLOCK_BYTES)
                with self.folder.replacing(symbol + SUFFIX) as file:
                    file.write(_checksum(symbol, contents) + contents)

    def _make_room(self, nbytes: int) -> None:
        """An eighth of the cap is freed at a time."""
        if nbytes > self._room:
            self._room = self.most_bytes // 8
            self.folder.keep_within(self.most_bytes - self._room, SUFFIX)
        self._room -= nbytes


def chosen_cache() -> KernelCache | None:
    folder = chosen_folder()
    return None if folder is None else _cache_in(folder)


_cache_in = functools.cache(KernelCache)


def _checksum(symbol: str, contents: bytes) -> bytes:
    return hashlib.sha256(symbol.encode() + b"\n" + contents).digest()
