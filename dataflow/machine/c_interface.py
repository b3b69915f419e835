"""The functions of CPython and NumPy that Python hands to native code, and kernels as builtins."""

from __future__ import annotations

import ctypes
import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from dataflow.machine.symbols import kernel_address

_TAKES_ONE_ARGUMENT, _TAKES_ANY_ARGUMENTS = 0x0008, 0x0080
_NEW_FROM_DESCR = 94  # in NumPy's table of C functions


def allocator() -> tuple[int, int]:
    """The addresses of a `malloc` and its `free`, which need no GIL."""
    functions = ctypes.pythonapi.PyMem_RawMalloc, ctypes.pythonapi.PyMem_RawFree
    allocate, free = (ctypes.cast(one, ctypes.c_void_p).value or 0 for one in functions)
    return allocate, free


@functools.cache
def as_free(address: int) -> Callable[[int], None]:
    return ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(address)


@functools.cache
def new_array_function() -> int:
    """The address of PyArray_NewFromDescr."""
    core = "core" if np.__version__.startswith("1.") else "_core"
    capsule = importlib.import_module(f"numpy.{core}._multiarray_umath")._ARRAY_API
    kind = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    return int(kind(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)[_NEW_FROM_DESCR])


def make_builtin(symbol: str, held: tuple[Any, ...], takes_one: bool = True) -> Any:
    """A call through ctypes costs more than a small model does, and a builtin's does not.

    CPython calls it as `function(held, argument)`, which is a kernel's `(arguments, part)`. Unless
    it `takes_one`, the kernel's `parts` is how many arguments there are.
    """
    return _new_builtin()(_definition(symbol, takes_one), held, None)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _definition(symbol: str, takes_one: bool) -> int:
    flags = _TAKES_ONE_ARGUMENT if takes_one else _TAKES_ANY_ARGUMENTS
    definition = _MethodDefinition(b"call", kernel_address(symbol), flags, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # builtins point to it until exit
    return ctypes.addressof(definition)


@functools.cache
def _new_builtin() -> Callable[..., Any]:
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return kind(("PyCFunction_NewEx", ctypes.pythonapi))
