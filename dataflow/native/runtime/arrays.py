"""NumPy's arrays and CPython's objects, as a kernel sees them.

The offsets are those of NumPy's C structures, which its 1.x and 2.x interfaces both fix.
"""

from __future__ import annotations

import ctypes
import functools
import importlib

import numpy as np

from dataflow.native.codegen.values import Pointer, Value
from tensor_map.dtypes import INT32, INT64, UINT8

_OBJECT_HEADER = object.__basicsize__  # bytes; a free-threaded build has more
_CONTIGUOUS_AND_ALIGNED = 0x0101
_NEW_FROM_DESCR = 94  # in NumPy's table of C functions


def type_of(python_object: Value) -> Value:
    return Pointer.at(python_object + (_OBJECT_HEADER - 8), INT64)[0]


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
    def scalar_type(self) -> Value:
        """Its dtype's `type`. Unlike the dtype itself, that is still one object after pickling."""
        return self._dtype[0]

    @property
    def is_clean(self) -> Value:
        """Whether kernels can read it: contiguous, aligned, and in this machine's byte order."""
        flags = (self._words + 6).view(INT32)[0]
        order = (self._dtype + 1).view(UINT8)[2]
        is_native = (order == ord("=")) | (order == ord("|"))
        return (flags & _CONTIGUOUS_AND_ALIGNED == _CONTIGUOUS_AND_ALIGNED) & is_native

    @property
    def _dtype(self) -> Pointer:
        return Pointer.at(self._words[5] + _OBJECT_HEADER, INT64)


@functools.cache
def new_array_function() -> int:
    """The address of PyArray_NewFromDescr."""
    core = "core" if np.__version__.startswith("1.") else "_core"
    capsule = importlib.import_module(f"numpy.{core}._multiarray_umath")._ARRAY_API
    kind = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    return int(kind(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)[_NEW_FROM_DESCR])
