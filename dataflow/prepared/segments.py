"""Pickles values as the parts of one more segment, and writes that to a prepared model's file."""

from __future__ import annotations

import bisect
import io
import pickle
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np

from dataflow.machine.pool import pool
from dataflow.planning.actions import Operation
from dataflow.prepared.archive import PAGE, Archive, StoredPickle, StoredSpan, in_pages, stored
from nodes.tensor.randomness import Random, seeded_stream
from tensor_map.dtypes import Array
from tensor_map.memory.allocation import ALIGNMENT, address_of, memory_at
from tensor_map.memory.paging import release
from tensor_map.memory.weights import owner_of
from tensor_map.sizes.recording import RecordedSize

_WRITE_BYTES = 4 << 20  # at a time


class _Pickled(NamedTuple):
    payload: bytes
    arrays: list[Array]
    is_hot: bool


class Segment:
    """`pace` is called between small amounts of work. It may pause, or raise to give up.

    Arrays that share bytes in memory share them in the file, and each keeps its alignment.
    """

    def __init__(self, earlier: Archive | None, pace: Callable[[], None]) -> None:
        self.pace = pace
        self.start = 0 if earlier is None else earlier.end
        self.parts = [] if earlier is None else list(earlier.index.parts)
        self.spans = [] if earlier is None else sorted(earlier.spans, key=_start_of)
        self.streams = {} if earlier is None else dict(earlier.streams)
        self.stream_count = 0 if earlier is None else earlier.index.stream_count
        self.hot_bytes = 0
        self._pickled: list[_Pickled] = []
        self._owners: set[int] = set()

    def add(self, value: Any, is_hot: bool = False) -> StoredPickle:
        """The arrays of a part that `is_hot` are read by every run."""
        file = io.BytesIO()
        pickler = _Pickler(file, self)
        pickler.dump(value)
        self._pickled.append(_Pickled(file.getvalue(), pickler.arrays, is_hot))
        self._owners.update(id(owner_of(array)) for array in pickler.arrays)
        return StoredPickle(len(self.parts) + len(self._pickled) - 1, lambda: value)

    def holds(self, array: Array) -> bool:
        """Whether the file has its bytes, or will have those of an array with the same owner."""
        return id(owner_of(array)) in self._owners or self.is_written(array)

    def is_written(self, array: Array) -> bool:
        return self._span_of(*_bounds(array)) is not None

    def will_hold(self, array: Array) -> None:
        self._owners.add(id(owner_of(array)))

    def lay_out(self) -> list[StoredSpan]:
        """The bytes that the file lacks, with their offsets."""
        new, end = [], self.start + PAGE
        for start, stop, is_hot, owners in sorted(self._missing(), key=lambda one: not one[2]):
            offset = end + (start - end) % ALIGNMENT
            new.append(StoredSpan(start, stop, offset, owners))
            end = offset + stop - start
            if is_hot:
                self.hot_bytes = end - self.start - PAGE
        self.spans = sorted(self.spans + new, key=_start_of)
        return new

    def write_data(self, file: IO[bytes], new: list[StoredSpan]) -> int:
        """Returns where they end, which is at the end of a page."""
        file.seek(self.start + PAGE)
        for start, stop, offset, owners in new:
            file.write(bytes(offset - file.tell()))
            for at in range(start, stop, _WRITE_BYTES):
                self.pace()
                file.write(memory_at(at, min(_WRITE_BYTES, stop - at)))
            if stop - start > _WRITE_BYTES:
                release(owners)
        for pickled in self._pickled:
            self.pace()
            start, arrays = file.tell(), list(map(self._described, pickled.arrays))
            file.write(pickle.dumps((arrays, pickled.payload)))
            self.parts.append((start, file.tell()))
        file.write(bytes(in_pages(file.tell()) - file.tell()))
        file.flush()
        return file.tell()

    def number_of_stream(self, stream: object) -> int:
        for number, known in self.streams.items():
            if known is stream:
                return number
        self.streams[self.stream_count] = stream
        self.stream_count += 1
        return self.stream_count - 1

    def _missing(self) -> list[tuple[int, int, bool, list[Array]]]:
        """Runs of memory: where each starts and stops, whether it is hot, and the arrays in it."""
        found = [
            (*_bounds(array), pickled.is_hot, array)
            for pickled in self._pickled
            for array in pickled.arrays
            if array.size
        ]
        runs: list[tuple[int, int, bool, list[Array]]] = []
        for start, stop, is_hot, array in sorted(found, key=lambda one: one[0]):
            if self._span_of(start, stop) is not None:
                continue
            if runs and start < runs[-1][1]:
                first, last, was_hot, arrays = runs.pop()
                arrays.append(array)
                runs.append((first, max(last, stop), was_hot or is_hot, arrays))
            else:
                runs.append((start, stop, is_hot, [array]))
        return runs

    def _span_of(self, start: int, stop: int) -> StoredSpan | None:
        """A later segment's span may reach over an earlier one's, so more than one is tried."""
        place = bisect.bisect(self.spans, start, key=_start_of)
        earlier = (self.spans[index] for index in range(place - 1, -1, -1))
        return next((span for span in earlier if stop <= span.stop), None)

    def _described(self, array: Array) -> tuple[Any, ...]:
        span = self._span_of(*_bounds(array)) if array.size else None
        if span is None:
            return 0, array.dtype, array.shape, None, array.flags.writeable
        offset = span.offset + address_of(array) - span.start
        return offset, array.dtype, array.shape, array.strides, array.flags.writeable


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes], segment: Segment) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.segment = segment
        self.arrays: list[Array] = []
        self._seeds: dict[int, float | None] = {}  # by the identity of a node's stream

    def reducer_override(self, value: Any) -> Any:
        self.segment.pace()
        if isinstance(value, np.ndarray):
            return stored, self._array(value)
        if isinstance(value, StoredPickle):
            return stored, ("part", value.number)
        if isinstance(value, Operation):  # its calls are in the table
            return Operation, (value.node, value.inputs, value.outputs)
        if isinstance(value, RecordedSize):  # only planning needs its formula
            return RecordedSize, (value.value, None, value.register, value.token)
        if isinstance(value, Random) and value.seed is not None:
            self._seeds[id(value.stream)] = value.seed
        if isinstance(value, np.random.Generator):
            number = self.segment.number_of_stream(value)
            return stored, ("stream", number, seeded_stream, self._seeds[id(value)])
        return NotImplemented

    def _array(self, array: Array) -> tuple[Any, ...]:
        if array is pool:
            return ("pool",)
        if array.dtype.hasobject:
            return "objects", list(array.flat), array.shape, array.flags.writeable
        self.arrays.append(array)
        return "array", len(self.arrays) - 1


def _start_of(span: StoredSpan) -> int:
    return span.start


def _bounds(array: Array) -> tuple[int, int]:
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    first = address_of(array) + sum(min(reach, 0) for reach in reaches)
    return first, first + sum(map(abs, reaches)) + array.itemsize
