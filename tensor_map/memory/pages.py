"""Files as arrays, through the system's own calls."""

from __future__ import annotations

import ctypes
import functools
import mmap
import sys
from typing import Any

import numpy as np

from tensor_map.dtypes import UINT8, Array
from tensor_map.process.releasing import Releasing


class Mapping(Releasing):
    """A file's pages, which stay mapped while any array lies in them.

    Python's own `mmap` would hold a file descriptor, of which a process may have only a thousand.
    What is written to a mapping that `is_private` reaches neither the file nor another process.
    """

    def __init__(self, descriptor: int, nbytes: int, is_private: bool = False) -> None:
        access = mmap.PROT_READ | mmap.PROT_WRITE * is_private
        flags = mmap.MAP_PRIVATE if is_private else mmap.MAP_SHARED
        address = c_library().mmap(None, nbytes, access, flags, descriptor, 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError("the file cannot be mapped")
        self.release = functools.partial(c_library().munmap, address, nbytes)
        self.address, self.nbytes = address, nbytes
        data = (address, not is_private)
        self.__array_interface__ = {"data": data, "shape": (nbytes,), "typestr": "|u1"}


def map_privately(descriptor: int, nbytes: int) -> Array:
    """Every process that maps the file shares its pages."""
    if sys.platform == "win32":
        return np.frombuffer(mmap.mmap(descriptor, nbytes, access=mmap.ACCESS_COPY), UINT8)
    return np.asarray(Mapping(descriptor, nbytes, is_private=True))


def give_back(address: int, nbytes: int) -> None:
    """Takes whole pages of a file out of the process. What is read there later is brought back."""
    if sys.platform != "win32":
        c_library().madvise(address, nbytes, mmap.MADV_DONTNEED)


@functools.cache
def c_library() -> ctypes.CDLL:
    library = ctypes.CDLL(None)
    span: list[Any] = [ctypes.c_void_p, ctypes.c_size_t]
    library.mmap.argtypes = [*span, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    library.mmap.restype = ctypes.c_void_p
    library.munmap.argtypes = span
    library.madvise.argtypes = library.mprotect.argtypes = [*span, ctypes.c_int]
    return library
