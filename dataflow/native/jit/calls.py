"""A compiled kernel with its arguments, as a plan holds it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tensor_map.dtypes import Array, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.recording import allows_shortcut


class Inside(NamedTuple):
    """The address of an entry's element. With `seen_as`, a kernel takes its bytes as that type."""

    entry: Entry
    element: int = 0
    seen_as: DType | None = None

    @property
    def dtype(self) -> DType:
        return self.entry.dtype if self.seen_as is None else self.seen_as


class Shaped(NamedTuple):
    """Contiguous elements under a shape, for a `Tensor`. `kernels/shapes.py` makes the usual ones.

    `fixed` has each size that is to be part of the variant, and None for each that is an argument.
    """

    elements: Entry | Inside | Array
    shape: Sequence[int]
    fixed: tuple[int | None, ...]

    def of(self, elements: Entry | Inside | Array) -> Shaped:
        """Other elements under the same shape."""
        return self._replace(elements=elements)

    def resized(self, axis: int, size: int) -> Shaped:
        """With another size along one axis, which is an argument."""
        shape, fixed = list(self.shape), list(self.fixed)
        shape[axis], fixed[axis] = size, None
        return Shaped(self.elements, shape, tuple(fixed))


class Strided(NamedTuple):
    """Elements that lie in any order, for a `Tensor` with `Strides`. These count elements."""

    elements: Entry | Inside | Array
    shape: Sequence[int]
    strides: Sequence[int]

    @staticmethod
    def of(elements: Entry | Array) -> Strided:
        return Strided(elements, elements.shape, strides_of(elements.shape))

    def part(self, index: int) -> Strided:
        """What lies at that index of the first axis."""
        return Strided(self.elements, self.shape[1:], self.strides[1:]).moved(
            index * self.strides[0]
        )

    def transposed(self, order: Sequence[int]) -> Strided:
        shape, strides = ([one[axis] for axis in order] for one in (self.shape, self.strides))
        return Strided(self.elements, shape, strides)

    def moved(self, offset: int) -> Strided:
        """Starting that many elements later."""
        elements = Inside(self.elements) if isinstance(self.elements, Entry) else self.elements
        if isinstance(elements, Inside):
            return self._replace(elements=elements._replace(element=elements.element + offset))
        return self._replace(elements=elements.reshape(-1)[offset:])


def strides_of(shape: Sequence[int]) -> list[int]:
    """In elements, for a contiguous tensor: zero where it is known to have size 1."""
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(0 if allows_shortcut(size, 1) else stride)
        stride *= size
    return strides[::-1]


class CompiledKernel(NamedTuple):
    """One variant of a kernel, as machine code. One that `needs_lock` calls CPython."""

    name: str
    symbol: str
    needs_lock: bool = False
    is_divisible: bool = False


#: Elements and code are passed as their address, None as zero, and a float as a float64's bits.
Argument: TypeAlias = "int | float | Entry | Inside | Array | CompiledKernel | None"


class Call(NamedTuple):
    """`arguments` has one for each word, and `positions` the words of each named parameter.

    `work` is about how many multiply-adds it is worth. Give it only if the kernel shares its work.
    `overwritable` has the words of the parameters that are annotated `Overwritable`.
    """

    kernel: CompiledKernel
    arguments: Sequence[Argument]
    work: int = 0
    positions: Mapping[str, Sequence[int]] = {}
    overwritable: Sequence[int] = ()
