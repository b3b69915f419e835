"""Where a plan keeps each value. A `TensorMap` turns entries into arrays.

Any size here may be a recorded one (see `recording.py`).
"""

from __future__ import annotations

import enum
import math
from typing import Any

from tensor_map.dtypes import STRING, Array, DType
from tensor_map.sizes.dimensions import Expression
from tensor_map.sizes.recording import is_recorded
from tensor_map.sizes.specs import Spec, TensorSpec


class Holder:
    """Holds a value that is no tensor: a list, a dict, or an optional's content."""

    __slots__ = ("value",)

    def __init__(self, value: Any = None) -> None:
        self.value = value


class Home(enum.Enum):
    """Where a buffer's elements lie."""

    ARENA = "bytes of the arena; `index` is the buffer's place in the layout"
    OBJECTS = "text, or a value that is no tensor; `index` is its place among the objects"
    EXTERNAL = "an input or a result, another one on each run; `index` is its slot"
    CONSTANT = "`elements`, of which each shape takes another part"
    SIZES = "`elements`, which are recorded sizes"


class Buffer:
    """Storage for one value and its views."""

    __slots__ = ("count", "dtype", "elements", "home", "host", "index", "overwrites")

    def __init__(self, count: int, dtype: DType, home: Home, elements: Any = None) -> None:
        self.count = count
        self.dtype = dtype
        self.home = home
        self.elements = elements
        self.index = -1
        #: The buffer that stands for this one from now on, as an If's output does for its arms'.
        self.host: Buffer | None = None
        #: The dead buffer whose bytes this one takes over.
        self.overwrites: Buffer | None = None

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.itemsize


class Entry:
    """One value of a plan: a constant, with a `value`, or else a place in a buffer.

    For a value that is no tensor, `dtype` is `object` and `shape` is empty.
    """

    __slots__ = ("_buffer", "dtype", "shape", "size", "spec", "start", "symbolic_spec", "value")

    def __init__(self, spec: Spec, symbolic_spec: Spec | None = None) -> None:
        self.spec = spec
        self.symbolic_spec = symbolic_spec  # its spec for all inputs
        self.dtype: DType = STRING
        self.shape: tuple[int, ...] = ()
        self.value: Array | None = None
        if isinstance(spec, TensorSpec):
            self.dtype, self.shape, self.value = spec.dtype, spec.concrete_shape, spec.value
        self.size = math.prod(self.shape)
        self.start = 0  # in elements, from the start of the buffer
        self._buffer: Buffer | None = None
        if isinstance(spec, TensorSpec) and spec.symbols is not None:
            self._buffer = Buffer(self.size, self.dtype, Home.SIZES, spec.symbols.ravel())
        elif self.value is None:
            home = Home.OBJECTS if self.dtype == STRING else Home.ARENA
            self._buffer = Buffer(self.size, self.dtype, home)

    @property
    def buffer(self) -> Buffer | None:
        buffer = self._buffer
        while buffer is not None and buffer.host is not None:
            buffer = buffer.host
        return buffer

    @property
    def home(self) -> Home | None:
        buffer = self.buffer
        return None if buffer is None else buffer.home

    def view(self, spec: TensorSpec, start: int = 0, symbolic_spec: Spec | None = None) -> Entry:
        """The same elements from `start` on, under another shape."""
        entry = Entry(spec.without_value(), symbolic_spec)
        entry._buffer, entry.start = self._buffer, self.start + start
        if self.is_tensor and self.tensor.symbols is not None and not entry.has_recorded_sizes:
            sizes = self.tensor.symbols.reshape(-1)[start : start + entry.size]
            return Entry(TensorSpec.of_sizes(sizes.reshape(entry.shape), self.dtype), symbolic_spec)
        if self.value is None:
            return entry
        if entry.has_recorded_sizes:
            entry._buffer = Buffer(self.size, self.dtype, Home.CONSTANT, self.value.reshape(-1))
            return entry
        elements = self.value.reshape(-1)[start : start + entry.size]
        return Entry(TensorSpec.of(elements.reshape(entry.shape)), symbolic_spec)

    def like(self) -> Entry:
        """A new place for such a value."""
        spec = self.spec.without_value() if isinstance(self.spec, TensorSpec) else self.spec
        return Entry(spec, self.symbolic_spec)

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.spec, TensorSpec)

    @property
    def tensor(self) -> TensorSpec:
        """The spec of an entry that is a tensor."""
        assert isinstance(self.spec, TensorSpec)
        return self.spec

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def has_recorded_sizes(self) -> bool:
        return is_recorded(self.start) or any(map(is_recorded, self.shape))

    @property
    def varies(self) -> tuple[bool, ...]:
        """For each axis, whether other inputs can give it another size."""
        symbolic = self.symbolic_spec
        if isinstance(symbolic, TensorSpec) and symbolic.rank == self.rank:
            return tuple([type(size) is Expression for size in symbolic.shape])
        return (self.value is None,) * self.rank
