"""The native loop over a table of calls, and the way into it from Python.

A table is a header, then records of (kernel, length, arguments), then a zero. In place of a
kernel, `JUMP` and `JUMP_UNLESS` skip `length` words; the second only if the bool it names is false.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Pointer
from dataflow.native.jit.compiler import legacy_kernel
from nodes.node import Step
from tensor_map.dtypes import BOOL, INT64, Array
from tensor_map.memory import address_of

JUMP, JUMP_UNLESS = 1, 2
RELEASES_LOCK, FAILED_AT, HEADER = 0, 1, 2  # positions in the table

_TAKES_NO_ARGUMENTS = 0x0004


@legacy_kernel
def walk(k: Builder) -> None:
    table, position = k.arguments, k.variable(HEADER)
    with k.while_(lambda: table[position.value] != 0):
        record = table + position.value
        address, length = record[0], k.variable(record[1])
        for is_kernel in k.either(address > JUMP_UNLESS):
            if is_kernel:
                failed = k.call_address(address, record + 2, 0, 1) != 0
                table[FAILED_AT] = position.value
                k.fail_if(failed)
            else:
                with k.when(address == JUMP_UNLESS):
                    length.value = Pointer.at(record[2], BOOL)[0].where(3, length.value)
        position.value += length.value


@legacy_kernel
def builtin_walk(k: Builder) -> None:
    """A CPython function whose `self` is (the table's address, what to call on failure, ...)."""

    address = k.call_python("PyTuple_GetItem", k.arguments, 0)
    table = Pointer.at(k.call_python("PyLong_AsVoidPtr", address), INT64)
    status = k.variable(0)
    for releases in k.either(table[RELEASES_LOCK] != 0):
        state = k.call_python("PyEval_SaveThread") if releases else None
        status.value = k.call_address(walk().address, table, 0, 1)
        if state is not None:
            k.call_python("PyEval_RestoreThread", state)
    with k.when(status.value != 0):
        explain = k.call_python("PyTuple_GetItem", k.arguments, 1)
        k.return_(k.call_python("PyObject_CallNoArgs", explain))
    k.call_python("Py_IncRef", id(None))
    k.return_(id(None))


def walker(table: Array, on_failure: Callable[[], object]) -> Step:
    """Walks the table when called. `on_failure` must keep alive all that the table points to."""
    address = address_of(table)
    if sys.implementation.name == "cpython":
        step: Step = _new_builtin()(_definition(), (address, on_failure, table), None)
        return step
    word = ctypes.c_int64
    function = ctypes.CFUNCTYPE(word, word, word, word)(walk().address)
    return lambda: on_failure() if function(address_of(table), 0, 1) else None


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _definition() -> int:
    definition = _MethodDefinition(b"walk", builtin_walk().address, _TAKES_NO_ARGUMENTS, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # builtins point to it until exit
    return ctypes.addressof(definition)


@functools.cache
def _new_builtin() -> Callable[..., Step]:
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return kind(("PyCFunction_NewEx", ctypes.pythonapi))
