"""NumPy's arrays and CPython's objects, as a kernel sees them.

The offsets are those of NumPy's C structures, which its 1.x and 2.x interfaces both fix.
"""

from __future__ import annotations

from collections.abc import Iterator

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Pointer, Value
from tensor_map.dtypes import INT32, INT64, UINT8

_OBJECT_HEADER = object.__basicsize__  # bytes; a free-threaded build has more
_CONTIGUOUS_AND_ALIGNED = 0x0101


def python_type_of(python_object: Value) -> Value:
    return Pointer.at(python_object + (_OBJECT_HEADER - 8), INT64)[0]


def contents_of(scalar: Value) -> Value:
    """The address of the number in one of NumPy's scalars."""
    return scalar + _OBJECT_HEADER


def each_item(k: Builder, mapping: Value) -> Iterator[tuple[Value, Value]]:
    """Borrowed references to a dict's keys and values."""
    words = k.local(INT64, 3)
    words[0] = 0

    def has_next() -> Value:
        return k.call_python("PyDict_Next", mapping, words, words + 1, words + 2).astype(INT32) != 0

    with k.while_(has_next):
        yield words[1], words[2]


class NativeArray:
    """The fields of an object that is known to be an ndarray."""

    def __init__(self, python_object: Value) -> None:
        self._words = Pointer.at(python_object + _OBJECT_HEADER, INT64)

    @property
    def data(self) -> Value:
        return self._words[0]

    @property
    def rank(self) -> Value:
        return (self._words + 1).view(INT32)[0].astype(INT64)

    @property
    def shape(self) -> Pointer:
        return Pointer.at(self._words[2], INT64)

    @property
    def strides(self) -> Pointer:
        """In bytes."""
        return Pointer.at(self._words[3], INT64)

    @property
    def scalar_type(self) -> Value:
        """Its dtype's `type`. Unlike the dtype itself, that is still one object after pickling."""
        return self._dtype[0]

    @property
    def is_clean(self) -> Value:
        """Whether kernels can read it: contiguous, aligned, and in this machine's byte order."""
        flags = (self._words + 6).view(INT32)[0]
        return (flags & _CONTIGUOUS_AND_ALIGNED == _CONTIGUOUS_AND_ALIGNED) & self.is_native

    @property
    def is_native(self) -> Value:
        order = (self._dtype + 1).view(UINT8)[2]
        return (order == ord("=")) | (order == ord("|"))

    @property
    def _dtype(self) -> Pointer:
        return Pointer.at(self._words[5] + _OBJECT_HEADER, INT64)
