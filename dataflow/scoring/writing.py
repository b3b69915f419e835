"""Writes columns of scores as CSV or JSON Lines, a batch at a time."""

from __future__ import annotations

import csv
import re
from collections.abc import Mapping
from typing import Any, TextIO

import numpy as np

from dataflow.debug.feeds.json_values import to_json
from dataflow.debug.text import printable
from dataflow.scoring.rows import ABSENT
from tensor_map.dtypes import FLOAT32, FLOAT64, Array, is_float

#: What makes a spreadsheet read a cell as a formula. A signed number does not.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?")


class CsvWriter:
    def __init__(self, file: TextIO, separator: str = ",") -> None:
        # With this ending, the csv module quotes a cell that holds either kind of line break.
        self._writer = csv.writer(self, delimiter=separator, lineterminator="\r\n")
        self._file = file
        self._is_terminal = file.isatty()
        self._has_header = False

    def write_rows(self, columns: Mapping[str, Array]) -> None:
        if not self._has_header:
            self._writer.writerow(map(self._text, columns))
            self._has_header = True
        self._writer.writerows(zip(*map(self._spelled, columns.values()), strict=True))

    def write(self, line: str) -> None:
        """The csv module calls it, once for each row."""
        self._file.write(line.removesuffix("\r\n") + "\n")

    def _spelled(self, cells: Array) -> list[str]:
        if cells.dtype.kind in "OU":
            return [self._cell(cell) for cell in cells]
        if cells.dtype.isbuiltin == 2:
            cells = cells.astype(FLOAT32 if is_float(cells.dtype) else int)
        return list(map(str, cells))  # the fewest digits that give the same number of its dtype

    def _cell(self, cell: Any) -> str:
        if cell is None or cell is ABSENT:
            return ""
        return self._text(cell) if isinstance(cell, str) else to_json(_shortened(cell))

    def _text(self, text: str) -> str:
        if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
            text = f"'{text}"
        return printable(text) if self._is_terminal else text


class JsonLinesWriter:
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write_rows(self, columns: Mapping[str, Array]) -> None:
        for row in zip(*map(_shortened, columns.values()), strict=True):
            cells = zip(columns, map(_shortened, row), strict=True)
            record = {name: cell for name, cell in cells if cell is not ABSENT}
            self._file.write(to_json(record) + "\n")


def _shortened(value: Any) -> Any:
    """float32's 0.1 as 0.1, and not as the 0.10000000149011612 that it is in float64."""
    if isinstance(value, np.ndarray) and value.dtype == FLOAT32:
        return value.astype(str).astype(FLOAT64)
    return value
