"""Names for what lies outside a kernel. Addresses differ between processes, and names do not."""

from __future__ import annotations

import ctypes
import functools
import sys

# LLVM's table of symbols is shared with the rest of the process, which may use Numba.
_PYTHON, _C = "dataflow.python.", "dataflow.c."
LASTING, PASSING = "dataflow.kernel.", "dataflow.passing."


def is_lasting(symbol: str) -> bool:
    """Whether another process would mean the same kernel by it."""
    return symbol.startswith(LASTING)


def is_kernel(symbol: str) -> bool:
    return symbol.startswith((LASTING, PASSING))


def python_symbol(name: str) -> str:
    return _PYTHON + name


def c_symbol(name: str) -> str:
    return _C + name


def has_c_function(name: str) -> bool:
    """Whether `Builder.address_of_c` can name it on this system."""
    return library_address(c_symbol(name)) is not None


@functools.cache
def library_address(symbol: str) -> int | None:
    """Where this process has a symbol of CPython or of the C library. None for any other."""
    for prefix, libraries in ((_PYTHON, [ctypes.pythonapi]), (_C, _c_libraries())):
        if symbol.startswith(prefix):
            for library in libraries:
                if found := getattr(library, symbol.removeprefix(prefix), None):
                    return ctypes.cast(found, ctypes.c_void_p).value
    return None


@functools.cache
def _c_libraries() -> list[ctypes.CDLL]:
    if sys.platform == "win32":
        return [ctypes.CDLL("ucrtbase"), ctypes.CDLL("kernel32")]
    return [ctypes.CDLL(None)]
