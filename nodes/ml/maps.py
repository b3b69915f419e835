"""ZipMap, DictVectorizer and CastMap, which convert between tensors and dicts."""

from __future__ import annotations

import itertools
from typing import Any, Literal

import numpy as np

from nodes.ml.checks import kind_of, one_of, rows_and_features
from nodes.node import Node, Step
from nodes.registry import ML_DOMAIN, implements
from tensor_map.dtypes import FLOAT32, INT64, STRING, Array, DType
from tensor_map.errors import ExecutionError, ModelError, ShapeError
from tensor_map.memory.entries import Holder
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import size_from_data
from tensor_map.sizes.specs import MapSpec, SequenceSpec, Spec, TensorSpec, UnknownSpec


def _require_map(x: Spec, key: DType) -> MapSpec:
    if not isinstance(x, MapSpec):
        raise ShapeError("input X must be a map")
    if x.key is not None and kind_of(x.key) != kind_of(key):
        raise ShapeError(f"the keys of input X are {kind_of(x.key)}; expected {kind_of(key)}")
    return x


def key_types(dtype: DType) -> tuple[type, ...]:
    return (str,) if dtype == STRING else (int, np.integer)


def _check_key(key: Any, dtype: DType) -> None:
    if not isinstance(key, key_types(dtype)):
        raise ExecutionError(f"the map has the key {key!r}; its keys must be {kind_of(dtype)}")


@implements("ZipMap", domain=ML_DOMAIN)
class ZipMap(Node):
    """Each dict has its keys in ascending order, as onnxruntime's have."""

    classlabels_int64s: Array | None = None
    classlabels_strings: Array | None = None

    def prepare(self) -> None:
        self.labels = one_of(self, "classlabels_int64s", "classlabels_strings")[1]
        self.columns = sorted(dict(zip(self.labels.tolist(), itertools.count())).items())

    def determine_output_shape(self, x: TensorSpec) -> SequenceSpec:
        _, columns = rows_and_features(x)
        same_size(columns, len(self.labels), "the counts of input X's columns and of the labels")
        return SequenceSpec(MapSpec(self.labels.dtype, UnknownSpec(x.dtype)))

    def bind(self, x: Array, *, out: Holder) -> Step:
        rows, columns = np.atleast_2d(x), self.columns
        blanks = [dict.fromkeys(key for key, _ in columns)] * len(rows)

        def by_rows() -> None:
            out.value = maps = []
            for row in rows.tolist():
                maps.append(one := blanks[0].copy())
                for key, column in columns:
                    one[key] = row[column]

        def by_columns() -> None:
            out.value = maps = list(map(dict.copy, blanks))
            for key, column in columns:
                for one, score in zip(maps, rows[:, column].tolist(), strict=True):
                    one[key] = score

        return by_rows if len(rows) < 16 else by_columns


@implements("DictVectorizer", domain=ML_DOMAIN)
class DictVectorizer(Node):
    """Keys that are not in the vocabulary are left out."""

    int64_vocabulary: Array | None = None
    string_vocabulary: Array | None = None

    def prepare(self) -> None:
        self.vocabulary = one_of(self, "int64_vocabulary", "string_vocabulary")[1]
        self.columns: dict[Any, list[int]] = {}
        for column, key in enumerate(self.vocabulary.tolist()):
            self.columns.setdefault(key, []).append(column)

    def determine_output_shape(self, x: Spec) -> TensorSpec:
        dtype = getattr(_require_map(x, self.vocabulary.dtype).element, "dtype", None)
        return TensorSpec(FLOAT32 if dtype is None else dtype, (1, len(self.vocabulary)))

    def bind(self, x: Holder, *, out: Array) -> Step:
        row, columns, blank = out[0], self.columns, "" if out.dtype == STRING else 0

        def step() -> None:
            row.fill(blank)
            for key, value in x.value.items():
                if key not in columns:
                    _check_key(key, self.vocabulary.dtype)
                for column in columns.get(key, ()):
                    row[column] = value

        return step


@implements("CastMap", domain=ML_DOMAIN)
class CastMap(Node):
    cast_to: Literal["TO_FLOAT", "TO_STRING", "TO_INT64"] = "TO_FLOAT"
    map_form: Literal["DENSE", "SPARSE"] = "DENSE"
    max_map: int = 1

    def prepare(self) -> None:
        self.dtype = {"TO_FLOAT": FLOAT32, "TO_STRING": STRING, "TO_INT64": INT64}[self.cast_to]
        if self.map_form == "SPARSE" and self.max_map < 1:
            raise ModelError(f"max_map is {self.max_map}; it must be positive")

    def determine_output_shape(self, x: Spec) -> TensorSpec:
        _require_map(x, INT64)
        size = self.max_map if self.map_form == "SPARSE" else size_from_data()
        return TensorSpec(self.dtype, (1, size))

    def compute(self, x: dict[int, Any]) -> Array:
        for key in x:
            _check_key(key, INT64)
        keys = sorted(x)
        values = np.array([[self._convert(x[key]) for key in keys]], self.dtype)
        if self.map_form == "DENSE":
            return values
        for key in keys[:1] + keys[-1:]:
            if not 0 <= key < self.max_map:
                raise ExecutionError(f"key {key} is outside 0 to {self.max_map - 1}")
        spread = np.full((1, self.max_map), "0.f" if self.dtype == STRING else 0, self.dtype)
        spread[:, keys] = values
        return spread

    def _convert(self, value: Any) -> Any:
        if self.dtype == STRING:
            return value if isinstance(value, str) else f"{np.float32(value):f}"
        if self.dtype == FLOAT32:
            return float(value)
        if isinstance(value, str) and not value.strip().lstrip("+-").isdecimal():
            value = float(value)
        return int(value)
