"""A kernel with its arguments, as a plan holds it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from tensor_map.dtypes import Array
from tensor_map.entries import Entry


class Inside(NamedTuple):
    """The address of an entry's element."""

    entry: Entry
    element: int


#: An entry or array is passed as its address, None as zero, and a float as a float64's bits.
Argument: TypeAlias = "int | float | Entry | Inside | Array | None"


class Kernel(NamedTuple):
    name: str
    address: int

    def __call__(self, *arguments: Argument, work: int = 0) -> Call:
        return Call(self, arguments, work)


class Call(NamedTuple):
    """`work` is about how many multiply-adds it is worth. Give it only if the kernel shares."""

    kernel: Kernel
    arguments: Sequence[Argument]
    work: int = 0
