"""Where a plan keeps each value. Entries hold offsets; a `TensorMap` turns them into arrays."""

from __future__ import annotations

import math
from typing import Any

from tensor_map.dimensions import Expression
from tensor_map.dtypes import STRING, Array, DType
from tensor_map.specs import Spec, TensorSpec


class Holder:
    """Holds a value that is no tensor: a list, a dict, or an optional's content."""

    __slots__ = ("value",)

    def __init__(self, value: Any = None) -> None:
        self.value = value


class Buffer:
    """Storage for one value and its views: bytes of a stage's block, or objects outside it."""

    __slots__ = ("count", "first", "in_arena", "last", "nbytes", "offset", "overwrites", "stage")

    def __init__(self, stage: int, count: int, dtype: DType) -> None:
        self.stage = stage
        self.count = count
        self.nbytes = count * dtype.itemsize
        self.in_arena = dtype != STRING
        self.first = self.last = -1
        self.offset = 0
        self.overwrites: Buffer | None = None


class Entry:
    """One value of a plan: a constant, or a place in a buffer.

    For a value that is no tensor, `dtype` is `object` and `shape` is empty.
    """

    __slots__ = ("buffer", "dtype", "shape", "size", "spec", "start", "symbolic_spec", "value")

    def __init__(self, spec: Spec, stage: int = 0, symbolic_spec: Spec | None = None) -> None:
        self.spec = spec
        self.symbolic_spec = symbolic_spec  # its spec for all inputs, with symbolic sizes
        self.dtype: DType = STRING
        self.shape: tuple[int, ...] = ()
        self.value: Array | None = None
        if isinstance(spec, TensorSpec):
            self.dtype, self.shape, self.value = spec.dtype, spec.concrete_shape, spec.value
        self.size = math.prod(self.shape)
        self.buffer = Buffer(stage, self.size, self.dtype) if self.value is None else None
        self.start = 0  # in elements, from the start of the buffer

    def view(self, spec: TensorSpec, start: int = 0, symbolic_spec: Spec | None = None) -> Entry:
        """The same elements from `start` on, under another shape."""
        entry = Entry(spec, symbolic_spec=symbolic_spec)
        entry.buffer, entry.start = self.buffer, self.start + start
        if self.value is not None:
            entry.value = self.value.reshape(-1)[start : start + entry.size].reshape(entry.shape)
            entry.spec = TensorSpec.of(entry.value)
        return entry

    @property
    def tensor(self) -> TensorSpec:
        """The spec of an entry that is a tensor."""
        assert isinstance(self.spec, TensorSpec)
        return self.spec

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def offset(self) -> int:
        """In bytes, from the start of its stage's block."""
        assert self.buffer is not None
        return self.buffer.offset + self.start * self.dtype.itemsize

    @property
    def varies(self) -> tuple[bool, ...]:
        """For each axis, whether other inputs can give it another size."""
        if isinstance(self.symbolic_spec, TensorSpec) and self.symbolic_spec.rank == len(
            self.shape
        ):
            return tuple([type(size) is Expression for size in self.symbolic_spec.shape])
        return (self.value is None,) * len(self.shape)
