"""The ways in which columns can make an input's values."""

from __future__ import annotations

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from dataflow.scoring import cells
from dataflow.scoring.rows import ABSENT, Rows, as_cells, find_column
from tensor_map.dtypes import FLOAT64, Array, DType
from tensor_map.sizes.specs import TensorSpec

#: An item for each row. It is a list where the items may differ in shape, or are no tensors.
PerRow: TypeAlias = Array | list[Any]


class Source(ABC):
    """Where one input's values come from."""

    @property
    def columns(self) -> Sequence[str]:
        """Those that it takes one element from."""
        return ()

    @abstractmethod
    def read(self, rows: Rows) -> PerRow: ...


@dataclass(frozen=True)
class Columns(Source):
    """A column for each element of a row."""

    names: Sequence[str]
    dtype: DType
    row_shape: tuple[int, ...]

    @property
    def columns(self) -> Sequence[str]:
        return self.names

    def read(self, rows: Rows) -> Array:
        matrix = np.empty((len(rows), len(self.names)), self.dtype)
        for index, name in enumerate(self.names):
            matrix[:, index] = cells.converted(rows, name, self.dtype)
        return matrix.reshape(len(rows), *self.row_shape)


@dataclass(frozen=True)
class Lists(Source):
    """One column whose cells are lists, such as tokens."""

    name: str
    spec: TensorSpec

    def read(self, rows: Rows) -> list[Array]:
        arrays = cells.converted_lists(rows, self.name, self.spec.dtype)
        wanted = self.spec.shape[1:]
        for row, array in enumerate(arrays):
            if array.ndim != len(wanted) or any(
                isinstance(size, int) and size != got
                for size, got in zip(wanted, array.shape, strict=True)
            ):
                problem = f"expected {self.spec.with_shape(wanted)}, got shape {list(array.shape)}"
                raise rows.fault(row, self.name, problem)
        return arrays


@dataclass(frozen=True)
class EmptyPast(Source):
    """A language model's cache, for rows that each start afresh."""

    spec: TensorSpec

    def read(self, rows: Rows) -> Array:
        shape = [size if isinstance(size, int) else 0 for size in self.spec.shape[1:]]
        return np.empty((len(rows), *shape), self.spec.dtype)


class Categories(Source):
    """Text that an encoder looks up, where an unknown one is no error and just scores otherwise.

    So a cell that differs from a category only in ways that nobody sees is taken as that one.
    """

    def __init__(self, source: Columns, categories: set[str]) -> None:
        self.source = source
        self.categories = categories
        looks = Counter(map(_as_seen, categories))
        self.by_looks = {_as_seen(one): one for one in categories if looks[_as_seen(one)] == 1}
        if "nan" in categories:  # an empty cell, as pandas read it for training
            self.by_looks.setdefault("", "nan")

    @property
    def columns(self) -> Sequence[str]:
        return self.source.columns

    def read(self, rows: Rows) -> Array:
        texts = self.source.read(rows)
        for text in set(texts.flat) - self.categories:
            if (category := self.by_looks.get(_as_seen(text))) is not None:
                texts[texts == as_cells([text])] = category
        return texts


def _as_seen(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


class Features(Source):
    """A dict for each row, as scikit-learn's DictVectorizer has them: text is `column=text`."""

    def __init__(self, vocabulary: Sequence[Any], chosen: Sequence[str] | None) -> None:
        self.chosen = chosen
        self.keys = {str(key): key for key in vocabulary}
        self.categories = {key.partition("=")[0] for key in self.keys if "=" in key}
        self.known = {key.partition("=")[0] for key in self.keys}

    def read(self, rows: Rows) -> list[dict[Any, float]]:
        maps: list[dict[Any, float]] = [{} for _ in range(len(rows))]
        for column in self.chosen or rows.columns:
            feature = find_column(column, self.known)
            if feature is not None:
                self._add(rows, column, feature, maps)
        return maps

    def _add(self, rows: Rows, column: str, feature: str, maps: list[dict[Any, float]]) -> None:
        for row, cell in enumerate(rows.columns.get(column, ())):
            if cell is ABSENT:
                continue
            if feature in self.categories and f"{feature}={cell}" in self.keys:
                maps[row][f"{feature}={cell}"] = 1.0
            elif feature in self.keys:
                (number,) = cells.converted(rows.part(row, row + 1), column, FLOAT64)
                maps[row][self.keys[feature]] = float(number)
