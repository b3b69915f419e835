"""A prepared model's file, as it is read.

It is a run of segments, one for each time that it was written to. A segment is a header, data and
an index. The last index says all that is in the file. Data are arrays, and pickles ("parts") that
name those arrays by their offsets, so a part can be loaded when it is needed, or never.

The header is written last, and holds the digest of the index, which holds that of all the data.
"""

from __future__ import annotations

import functools
import io
import os
import pickle
import struct
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np

from dataflow.machine.pool import pool
from dataflow.machine.symbols import ObjectCode
from dataflow.prepared.hashing import digest_of
from tensor_map.dtypes import UINT8, Array
from tensor_map.memory.allocation import address_of
from tensor_map.process.collection import making_lasting_objects
from tensor_map.process.deferred import Deferred
from tensor_map.process.interruptions import suppress_own
from tensor_map.process.uninterrupted import run_uninterrupted

PAGE = 4096
HEADER = struct.Struct("<8sQQ32s")  # the mark, the sizes of the data and the index, and its digest
MARK = b"dataflow"


class SourceFile(NamedTuple):
    """The model's file or one of its data files, as it was when the model was prepared."""

    path: str
    real_path: str
    nbytes: int
    digest: bytes


class Data(NamedTuple):
    """Of one segment. Every run reads the first `hot_bytes`."""

    start: int
    stop: int
    hot_bytes: int
    digest: bytes


class Index(NamedTuple):
    source_digest: str
    source_stamps: dict[str, int]
    checksum_keys: bytes
    checksum_symbol: str
    sources: list[SourceFile]
    kernels: dict[str, ObjectCode]
    data: list[Data]
    parts: list[tuple[int, int]]  # where each starts and stops; the last is the contents
    stream_count: int


class StoredPickle(Deferred[Any]):
    """A pickle in the file, which is loaded when it is first called."""

    def __init__(self, number: int, load: Callable[[], Any]) -> None:
        super().__init__(load)
        self.number = number


class StoredSpan(NamedTuple):
    """Bytes of this process that are in the file too. `owners` keep their addresses taken."""

    start: int
    stop: int
    offset: int
    owners: Any


class Archive:
    """`end` is where a next segment would start, and `headers` has each one's offset and bytes."""

    def __init__(self, index: Index, headers: list[tuple[int, bytes]], end: int) -> None:
        self.index = index
        self.headers = headers
        self.end = end
        self.mapping: Array = np.empty(0, UINT8)
        self.spans: list[StoredSpan] = []
        #: The seeded random streams, by number. All parts share them, and they start anew.
        self.streams: dict[int, Any] = {}

    def use(self, mapping: Array) -> None:
        start = address_of(mapping)
        self.mapping, self.spans = mapping, [StoredSpan(start, start + len(mapping), 0, mapping)]

    def load(self, number: int) -> Any:
        """Unpickling imports modules, so it is a run_uninterrupted job."""

        def unpickle() -> Any:
            start, stop = self.index.parts[number]
            with making_lasting_objects():
                arrays, payload = pickle.loads(self.mapping[start:stop].data)
                return _Unpickler(payload, self, arrays).load()

        return run_uninterrupted(unpickle)


def read_index(file: IO[bytes], key: str) -> Archive | None:
    """Up to the last whole segment. None if there is none."""
    size, end, headers, last = os.fstat(file.fileno()).st_size, 0, [], None
    while len(header := _read_at(file, end, HEADER.size)) == HEADER.size:
        mark, data_bytes, index_bytes, digest = HEADER.unpack(header)
        start = end + PAGE + data_bytes
        if mark != MARK or start + index_bytes > size:
            break
        headers.append((end, header))
        last, end = (start, index_bytes, digest), in_pages(start + index_bytes)
    if last is None:
        return None
    pickled = _read_at(file, *last[:2])
    if digest_of_index(key, pickled) != last[2]:
        return None
    with suppress_own(AttributeError, ImportError, TypeError):  # another release wrote it
        return Archive(pickle.loads(pickled), headers, end)
    return None


def digest_of_index(key: str, pickled: bytes) -> bytes:
    return digest_of(key.encode() + pickled)


def in_pages(nbytes: int) -> int:
    return nbytes + -nbytes % PAGE


def _read_at(file: IO[bytes], offset: int, nbytes: int) -> bytes:
    file.seek(offset)
    return file.read(nbytes)


def stored(kind: str, *arguments: Any) -> Any:
    """Pickles name it for what lies outside them. The unpickler puts its own method here."""
    raise pickle.UnpicklingError("only a prepared model can load this")


class _Unpickler(pickle.Unpickler):
    def __init__(self, payload: bytes, archive: Archive, arrays: list[Any]) -> None:
        super().__init__(io.BytesIO(payload))
        self._finder = _Finder(archive, arrays)

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, stored.__name__):
            return self._finder
        return super().find_class(module, name)


class _Finder:
    def __init__(self, archive: Archive, arrays: list[Any]) -> None:
        self.archive = archive
        self.arrays = arrays

    def __call__(self, kind: str, *arguments: Any) -> Any:
        return getattr(self, kind)(*arguments)

    def array(self, number: int) -> Array:
        offset, dtype, shape, strides, is_writable = self.arrays[number]
        array: Array = np.ndarray(shape, dtype, self.archive.mapping, offset, strides)
        array.flags.writeable = is_writable
        return array

    def objects(self, items: list[Any], shape: tuple[int, ...], is_writable: bool) -> Array:
        array = np.fromiter(items, object, len(items)).reshape(shape)
        array.flags.writeable = is_writable
        return array

    def part(self, number: int) -> StoredPickle:
        return StoredPickle(number, functools.partial(self.archive.load, number))

    def stream(self, number: int, start: Callable[[float], Any], seed: float) -> Any:
        return self.archive.streams.setdefault(number, start(seed))

    def pool(self) -> Array:
        return pool
