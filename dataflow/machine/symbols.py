"""The kernels that this process has linked. None is ever unlinked."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import NamedTuple


class ObjectCode(NamedTuple):
    imports: list[str]
    object_file: bytes


#: Both by the kernel's symbol.
addresses: dict[str, int] = {}
object_codes: dict[str, ObjectCode] = {}
#: For a kernel that a plan did not wait for, the function that waits and gives its address.
promises: dict[str, Callable[[str], int]] = {}

_KERNEL = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)


def kernel_address(symbol: str) -> int:
    """A signal's handler may need a kernel sooner than the plan that it interrupted does."""
    return addresses[symbol] if symbol in addresses else promises[symbol](symbol)


def as_function(symbol: str) -> Callable[[int, int, int], int]:
    """`status = function(the address of its arguments, part, parts)`, without the GIL."""
    return _KERNEL(kernel_address(symbol))
