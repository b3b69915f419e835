"""LabelEncoder, CategoryMapper and OneHotEncoder, which look elements up in a list of keys."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from nodes.ml.checks import (
    attribute_vector,
    kind_of,
    one_of,
    require_equal_lengths,
    require_numbers,
)
from nodes.ml.order_keys import missing_key, order_keys
from nodes.node import Node, Step
from nodes.registry import ML_DOMAIN, implements
from tensor_map.dtypes import FLOAT32, FLOAT64, INT64, STRING, Array, is_float
from tensor_map.errors import ExecutionError, ModelError, ShapeError
from tensor_map.sizes.specs import TensorSpec, freeze


class KeyIndex:
    """Finds the last position of each element among the keys, or `absent`. NaN can be a key."""

    def __init__(self, keys: Array) -> None:
        self.kind = kind_of(keys.dtype)
        self.absent = len(keys)
        if keys.dtype == STRING:
            self.by_text = dict(zip(keys.tolist(), itertools.count()))
        else:
            codes, places = np.unique(self.encode(keys)[::-1], return_index=True)
            # In order, and ending with one that no search can pass.
            self.codes = freeze(np.append(codes, np.iinfo(INT64).max))
            self.positions = freeze(np.append(len(keys) - 1 - places, self.absent))

    def encode(self, numbers: Array) -> Array:
        """Floats are cut to integers if the keys are such."""
        if self.kind == "floats":
            return order_keys(numbers.astype(FLOAT64))
        if is_float(numbers.dtype):
            fits = np.abs(numbers.astype(FLOAT64)) < 2.0**63
            return np.where(fits, numbers.astype(INT64), missing_key(INT64))
        return numbers.astype(INT64, copy=False)

    def finder(self, x: Array) -> Callable[[], Any]:
        """Gives the positions of `x`'s elements, flattened; for a single text, as an integer."""
        flat, absent = x.reshape(-1), self.absent
        if self.kind == "text":
            get, item, absents = self.by_text.get, flat.item, itertools.repeat(absent)
            if x.size == 1:
                return lambda: get(item(), absent)
            return lambda: np.fromiter(map(get, flat.tolist(), absents), INT64, len(flat))

        def find() -> Array:
            codes = self.encode(flat)
            places = self.codes.searchsorted(codes)
            return np.where(self.codes[places] == codes, self.positions[places], absent)

        return find


class Lookup(Node):
    """Maps keys to values. The input's kind chooses the table, where there are two."""

    default_int64: int = -1
    default_string: str = "_Unused"

    def map_with(self, *tables: tuple[Array, Array, Any]) -> None:
        """Each table is keys, values and a default."""
        self.tables = {
            kind_of(keys.dtype): (
                KeyIndex(keys),
                freeze(np.append(values, np.array([default], values.dtype))),
            )
            for keys, values, default in tables
        }

    def map_both_ways(self, texts: Array, integers: Array) -> None:
        self.map_with((texts, integers, self.default_int64), (integers, texts, self.default_string))

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        kind = kind_of(x.dtype)
        if kind not in self.tables:
            raise ShapeError(f"input X holds {kind}, but the keys are {' or '.join(self.tables)}")
        return x.with_dtype(self.tables[kind][1].dtype)

    def bind(self, x: Array, *, out: Array) -> Step:
        index, values = self.tables[kind_of(x.dtype)]
        find, flat = index.finder(x), out.reshape(-1)

        def step() -> None:
            flat[...] = values[find()]

        return step


@implements("CategoryMapper", domain=ML_DOMAIN)
class CategoryMapper(Lookup):
    cats_strings: Array
    cats_int64s: Array

    def prepare(self) -> None:
        texts, integers = (
            attribute_vector(self, "cats_strings", STRING),
            attribute_vector(self, "cats_int64s", INT64),
        )
        require_equal_lengths(cats_strings=texts, cats_int64s=integers)
        self.map_both_ways(texts, integers)


@implements("LabelEncoder", domain=ML_DOMAIN)
class ClassEncoder(Lookup):
    classes_strings: Array

    def prepare(self) -> None:
        texts = attribute_vector(self, "classes_strings", STRING)
        self.map_both_ways(texts, np.arange(len(texts), dtype=INT64))


@implements("LabelEncoder", since=2, domain=ML_DOMAIN)
class LabelEncoder(Lookup):
    keys_floats: Array | None = None
    keys_int64s: Array | None = None
    keys_strings: Array | None = None
    keys_tensor: Array | None = None
    values_floats: Array | None = None
    values_int64s: Array | None = None
    values_strings: Array | None = None
    values_tensor: Array | None = None
    default_float: float = -0.0
    default_tensor: Array | None = None

    def prepare(self) -> None:
        forms = ("floats", "int64s", "strings", "tensor")
        lists = dict(
            one_of(self, *(f"{side}_{form}" for form in forms)) for side in ("keys", "values")
        )
        require_equal_lengths(**lists)
        keys, values = lists.values()
        self.map_with((keys, values, self._default(values)))

    def _default(self, values: Array) -> Any:
        if self.default_tensor is None:
            defaults = {"text": self.default_string, "floats": self.default_float}
            return defaults.get(kind_of(values.dtype), self.default_int64)
        if self.default_tensor.size != 1:
            raise ModelError("default_tensor must have exactly one element")
        return attribute_vector(self, "default_tensor", values.dtype)[0]


@implements("OneHotEncoder", domain=ML_DOMAIN)
class OneHotEncoder(Node):
    cats_int64s: Array | None = None
    cats_strings: Array | None = None
    zeros: bool = True

    def prepare(self) -> None:
        self.index = KeyIndex(one_of(self, "cats_int64s", "cats_strings")[1])

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        if self.index.kind != "text":
            require_numbers(x)
        elif x.dtype != STRING:
            raise ShapeError(f"input X holds {kind_of(x.dtype)}, but the categories are text")
        return TensorSpec(FLOAT32, (*x.shape, self.index.absent))

    def bind(self, x: Array, *, out: Array) -> Step:
        find, absent, flat = self.index.finder(x), self.index.absent, out.reshape(-1)
        starts = np.arange(x.size) * absent

        def refuse(place: int) -> None:
            raise ExecutionError(f"{x.item(place)!r} is not one of its categories, and zeros is 0")

        def one_text() -> None:
            cells[:] = blank
            position = find()
            if position != absent:
                cells[position] = 1
            elif not self.zeros:
                refuse(0)

        def step() -> None:
            flat.fill(0)
            positions = find()
            known = positions != absent
            flat[(starts + positions)[known]] = 1
            if not self.zeros and not known.all():
                refuse(known.argmin())

        if x.dtype != STRING or x.size != 1:
            return step
        cells: Any = flat.data  # a memoryview is written faster than an array
        blank = np.zeros_like(flat).data
        return one_text
