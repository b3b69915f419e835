"""Rows of a table, held by column, and the Python objects that they can come from."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dataflow.misspellings import suggestion
from tensor_map.dtypes import STRING, Array
from tensor_map.errors import FeedError
from tensor_map.values import has_masked_elements

#: The cell of a record that lacks a key which other records have. It is not the same as None.
ABSENT: Any = type("Absent", (), {"__repr__": lambda self: "nothing"})()


@dataclass(frozen=True)
class Rows:
    """Each column has a cell for each of `places`, which say where the rows came from."""

    columns: Mapping[str, Array]
    places: Sequence[Any]
    spell_place: Callable[[Any], str] = "row {}".format
    decimal_comma: bool = False

    def __len__(self) -> int:
        return len(self.places)

    def column(self, name: str) -> Array:
        if name not in self.columns:  # no record among these rows has the key
            raise self.fault(0, name, "the row has no such key")
        return self.columns[name]

    def part(self, start: int, stop: int) -> Rows:
        columns = {name: cells[start:stop] for name, cells in self.columns.items()}
        return replace(self, columns=columns, places=self.places[start:stop])

    def place(self, row: int) -> str:
        return self.spell_place(self.places[row])

    def fault(self, row: int, column: str, problem: str) -> FeedError:
        return FeedError(f"{self.place(row)}, column {column!r}: {problem}")


def as_cells(items: Sequence[Any]) -> Array:
    """One cell for each item, even where the items are lists."""
    return np.fromiter(items, STRING, len(items))


def batches_of(table: Any, size: int) -> Iterator[Rows]:
    """From a DataFrame, a dict of columns, or dicts that are a row each. Rows count from 0."""
    if isinstance(table, Mapping):
        whole = _from_columns(list(table), table)
    elif hasattr(table, "columns"):  # pyarrow's `columns` are the arrays themselves
        whole = _from_columns(list(getattr(table, "column_names", table.columns)), table)
    elif isinstance(table, Iterable) and not isinstance(table, str | bytes | np.ndarray):
        yield from batches_of_records(enumerate(table), size)
        return
    else:
        kinds = "a DataFrame, a list of dicts or a dict of columns"
        raise FeedError(f"rows come as {kinds}; got {type(table).__name__}")
    for start in range(0, len(whole), size):
        yield whole.part(start, start + size)


def batches_of_records(
    records: Iterator[tuple[Any, Any]],
    size: int,
    spell_place: Callable[[Any], str] = "row {}".format,
) -> Iterator[Rows]:
    """Each record comes after its place."""
    while batch := list(itertools.islice(records, size)):
        keys: dict[Any, Any] = {}
        for place, record in batch:
            if not isinstance(record, Mapping):
                got = type(record).__name__
                raise FeedError(f"{spell_place(place)}: expected values by name, got {got}")
            keys.update(record)
        columns = {str(key): as_cells([one.get(key, ABSENT) for _, one in batch]) for key in keys}
        yield Rows(columns, [place for place, _ in batch], spell_place)


def refuse_repeats(names: Iterable[str], where: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise FeedError(f"{where} has {count} columns called {name!r}")


def simplified(name: str) -> str:
    """Without letter case, and with `_` for each other sign, as skl2onnx names its inputs."""
    return "".join(letter if letter.isalnum() else "_" for letter in name.strip().casefold())


def find_column(wanted: str, names: Iterable[str]) -> str | None:
    """The column of that very name, or else the only one that is spelled like it."""
    names = list(names)
    if wanted in names:
        return wanted
    simple = simplified(wanted)
    alike = [name for name in names if simplified(name) == simple]
    if len(alike) > 1:
        raise FeedError(f"the column {wanted!r} could be {' or '.join(map(repr, alike))}")
    return alike[0] if alike else None


def require_column(wanted: str, names: Iterable[str]) -> str:
    names = list(names)
    found = find_column(wanted, names)
    if found is None:
        raise FeedError(f"there is no column {wanted!r}{suggestion(wanted, names)}")
    return found


def _from_columns(names: list[Any], table: Any) -> Rows:
    refuse_repeats(map(str, names), "the table")
    columns = {str(name): _column(name, table[name]) for name in names}
    count = len(next(iter(columns.values()), ()))
    for name, cells in columns.items():
        if len(cells) != count:
            first = next(iter(columns))
            raise FeedError(f"column {name!r} has {len(cells)} rows, but {first!r} has {count}")
    return Rows(columns, range(count))


def _column(name: Any, cells: Any) -> Array:
    if isinstance(cells, list | tuple | range):
        return as_cells(cells)
    if has_masked_elements(cells) if isinstance(cells, np.ndarray) else _is_nullable(cells):
        return as_cells(cells.tolist())  # as an array, large integers would be rounded
    array = np.asarray(cells)
    if not array.ndim:
        raise FeedError(
            f"column {name!r} is a single {type(cells).__name__}: for one row, put the dict in "
            "a list"
        )
    return array


def _is_nullable(cells: Any) -> bool:
    """Whether it is one of pandas' own kinds of column, with a cell missing."""
    return getattr(cells, "hasnans", False) and not isinstance(cells.dtype, np.dtype)
