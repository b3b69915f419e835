"""What is known of a value before the run: its kind, its dtype, its shape, at times its value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np

from tensor_map.dtypes import INT64, Array, DType, dtype_name
from tensor_map.sizes.dimensions import (
    Expression,
    Recorded,
    Shape,
    Size,
    is_number,
    product_of,
    size_from_data,
)

#: The most elements in a value that is computed for one plan: enough for any shape, and cheap.
SMALL = 256


class TensorSpec:
    """A tensor of known rank. Treat it as immutable.

    `value` holds its elements where they are known. `symbols` holds them, as an object array,
    where they are symbolic or recorded sizes: the output of Shape, and what is computed from that.
    """

    __slots__ = ("dtype", "shape", "symbols", "value")

    def __init__(
        self, dtype: DType, shape: Shape, value: Array | None = None, symbols: Array | None = None
    ) -> None:
        self.dtype = dtype
        self.shape = shape
        self.value = value
        self.symbols = symbols

    @staticmethod
    def of(value: Array) -> TensorSpec:
        return TensorSpec(value.dtype, value.shape, value)

    @staticmethod
    def of_sizes(sizes: Any, dtype: DType = INT64) -> TensorSpec:
        """A tensor that holds the given sizes, which may be nested, symbolic or a single one."""
        elements = np.array(sizes, dtype=object)
        if any(isinstance(size, Expression | Recorded) for size in elements.flat):
            return TensorSpec(dtype, elements.shape, symbols=elements)
        return TensorSpec.of(freeze(elements.astype(dtype)))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product_of(self.shape)

    @property
    def is_concrete(self) -> bool:
        return Expression not in map(type, self.shape)

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        """The shape of a spec that `is_concrete`."""
        return cast("tuple[int, ...]", self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.concrete_shape) * self.dtype.itemsize

    @property
    def elements(self) -> Array | None:
        """The known elements, symbolic or not, as an object array."""
        return self.symbols if self.value is None else self.value.astype(object)

    def sizes(self) -> Shape | None:
        """The known elements of an integer tensor, symbolic or not, flattened."""
        elements = self.symbols if self.value is None else self.value
        return None if elements is None else tuple(elements.ravel().tolist())

    def integers(self) -> tuple[int, ...] | None:
        """The elements, flattened, where they are known as numbers. It pins recorded sizes."""
        sizes = self.sizes()
        return tuple(map(int, sizes)) if sizes is not None and all(map(is_number, sizes)) else None

    def with_shape(self, shape: Sequence[Size]) -> TensorSpec:
        return TensorSpec(self.dtype, tuple(shape))

    def with_dtype(self, dtype: DType) -> TensorSpec:
        return TensorSpec(dtype, self.shape)

    def without_value(self) -> TensorSpec:
        return TensorSpec(self.dtype, self.shape)

    def __eq__(self, other: object) -> bool:
        """Compares dtypes and shapes alone."""
        return (
            isinstance(other, TensorSpec)
            and (self.dtype, self.rank) == (other.dtype, other.rank)  # first: these add no guard
            and self.shape == other.shape
        )

    def __hash__(self) -> int:
        return hash((self.dtype, self.shape))

    def __repr__(self) -> str:
        return f"{dtype_name(self.dtype)}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True, repr=False)
class UnknownSpec:
    """A value of which not even the rank is known. With a dtype, it is a tensor."""

    dtype: DType | None = None

    def __repr__(self) -> str:
        return "?" if self.dtype is None else f"{dtype_name(self.dtype)}[...]"


@dataclass(frozen=True, repr=False)
class SequenceSpec:
    """A list. Its items may differ in shape, so a tensor `element` tells only the dtype."""

    element: Spec = UnknownSpec()

    def __repr__(self) -> str:
        return f"sequence({self.element})"


@dataclass(frozen=True, repr=False)
class MapSpec:
    """A dict. `key` is None where it is not known."""

    key: DType | None = None
    element: Spec = UnknownSpec()

    def __repr__(self) -> str:
        return f"map({'?' if self.key is None else dtype_name(self.key)}, {self.element})"


@dataclass(frozen=True, repr=False)
class OptionalSpec:
    """`element`'s value, or None."""

    element: Spec = UnknownSpec()

    def __repr__(self) -> str:
        return f"optional({self.element})"


Spec: TypeAlias = TensorSpec | UnknownSpec | SequenceSpec | MapSpec | OptionalSpec


def sized_by_data(dtype: DType, rank: Size | None) -> TensorSpec | UnknownSpec:
    """A tensor whose every size, and without an integer `rank` that too, depends on data."""
    if rank is None or not is_number(rank) or rank > 64:  # NumPy holds no more axes
        return UnknownSpec(dtype)
    return TensorSpec(dtype, tuple(size_from_data() for _ in range(rank)))


def is_plannable(spec: Spec) -> bool:
    """Whether a place can be set aside for the value before it is computed."""
    return spec.is_concrete if isinstance(spec, TensorSpec) else not isinstance(spec, UnknownSpec)


def spec_of(value: Any) -> Spec:
    """The spec of a run-time value, without the value itself."""
    if isinstance(value, np.ndarray):
        return TensorSpec(value.dtype, value.shape)
    if isinstance(value, list):
        first = spec_of(value[0]) if value else UnknownSpec()
        return SequenceSpec(UnknownSpec(first.dtype) if isinstance(first, TensorSpec) else first)
    return MapSpec() if isinstance(value, dict) else OptionalSpec()


def freeze(array: Array) -> Array:
    """`array` as a constant: contiguous, aligned and read-only. The original stays writable."""
    if not (array.flags.c_contiguous and array.flags.aligned):
        array = array.copy()
    elif array.flags.writeable:
        array = array.view()
    array.flags.writeable = False
    return array
