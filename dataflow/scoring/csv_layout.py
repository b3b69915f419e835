"""Finds a CSV file's separator and its header, from its first lines."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from dataflow.scoring.cells import is_missing, looks_like_number
from dataflow.scoring.rows import simplified
from tensor_map.errors import FeedError

_SEPARATORS = ",;\t|"
_MOST_TITLES = 3
_DECLARATION = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # as Excel reads it


class CsvLayout(NamedTuple):
    separator: str
    #: The lines above the header, or above the first row of a file without one.
    skipped: int
    #: Whether the cells have spaces around them, to be pleasant to read.
    padded: bool
    #: How many of the skipped lines hold text.
    titles: int


class _Record(NamedTuple):
    lines_before: int
    cells: list[str]

    @property
    def has_only_names(self) -> bool:
        return not any(map(looks_like_number, self.cells))


class _Reading(NamedTuple):
    """The first lines as one separator splits them. `records[top]` is the header."""

    separator: str
    records: list[_Record]
    top: int
    known_names: int  # in the header

    def merit(self) -> tuple[float, ...]:
        """A wrong separator finds one column, or uneven rows, or cuts numbers at their commas."""
        header, *below = self.records[self.top :]
        width = len(header.cells)
        even = sum(len(one.cells) == width for one in below) / len(below) if below else 1
        names_columns = width > 1 and header.has_only_names
        is_split = width > 1 or set(header.cells[0]).isdisjoint(_SEPARATORS)
        lesser = (is_split, header.has_only_names, -self.top, width)
        return (self.known_names, names_columns, even, *lesser)


def find_layout(lines: Sequence[str], names: Collection[str], header: bool | None) -> CsvLayout:
    """`lines` are not all blank. `names` are those that the header is expected to hold.

    `header` is whether the file has one, where the user has said so.
    """
    declared = _DECLARATION.fullmatch(lines[0])
    wanted = set() if header is False else set(map(simplified, names))
    readings = [
        reading
        for separator in (declared[1] if declared else _SEPARATORS)
        if (reading := _read(lines, separator, 1 if declared else 0, wanted)) is not None
    ]
    if not readings:
        raise FeedError("it has no header and no rows")
    if header is False:
        best = max(readings, key=lambda one: (-one.top, len(one.records[one.top].cells)))
    else:
        best = max(readings, key=_Reading.merit)
    if header is False or not best.known_names:
        best = best._replace(top=_first_with_numbers(best))
    first = best.records[best.top]
    if header is None and not best.known_names:
        _require_names(first)
    padded = any(cell != cell.strip() for cell in first.cells)
    return CsvLayout(best.separator, first.lines_before, padded, best.top)


def _read(lines: Sequence[str], separator: str, start: int, wanted: set[str]) -> _Reading | None:
    reader, records, before = csv.reader(lines[start:], delimiter=separator), [], start
    with suppress(csv.Error):  # which is reported when the rows are read
        for cells in reader:
            if "".join(cells).strip():
                records.append(_Record(before, cells))
            before = start + reader.line_num
    if not records:
        return None
    top = _first_full(records)
    counts = [_known_names(record, wanted) for record in records]
    best = counts.index(max(counts))
    # One name may as well be a cell of a row. Only a title over a single column is worth that risk.
    is_titled = best <= _MOST_TITLES and all(len(one.cells) == 1 for one in records[best:])
    if counts[best] > 1 or (counts[best] and is_titled and len(records[best].cells[0]) > 2):
        top = best
    return _Reading(separator, records, top, counts[top])


def _known_names(record: _Record, wanted: set[str]) -> int:
    count = len(wanted.intersection(map(simplified, record.cells)))
    return count if count > 1 or record.has_only_names else 0


def _first_full(records: Sequence[_Record]) -> int:
    """A title has fewer cells than the table or, from a spreadsheet, mostly empty ones."""
    later = records[len(records) // 2 :]
    ((width, _),) = Counter(len(one.cells) for one in later).most_common(1)
    used = {n for one in later for n, cell in enumerate(one.cells[:width]) if cell.strip()}
    for index, (_, cells) in enumerate(records):
        # pandas gives its index no name, so the first cell may be empty.
        filled = [n for n, cell in enumerate(cells) if n in used and (cell.strip() or not n)]
        if len(filled) > len(used) / 2 and len(cells) > max(used):
            above = records[max(index - 1, 0)]
            # Decimal commas between commas make every row wider than its header.
            is_narrow_header = above.has_only_names and 1 < len(above.cells) < len(cells)
            are_digits = all(cell.strip().lstrip("-").isdecimal() for cell in cells)
            return index - 1 if is_narrow_header and are_digits else index
    return 0


def _first_with_numbers(reading: _Reading) -> int:
    """Or the header, if that comes first: a row of numbers with gaps is no title."""
    width = len(reading.records[reading.top].cells)
    for index, (_, cells) in enumerate(reading.records[: reading.top]):
        if len(cells) == width and all(is_missing(one) or looks_like_number(one) for one in cells):
            return index
    return reading.top


def _require_names(header: _Record) -> None:
    cells = [cell.strip() for cell in header.cells if cell.strip()]
    counts_up = len(cells) > 1 and cells == [str(n) for n in range(len(cells))]  # as pandas does
    number = next(filter(looks_like_number, cells), None)
    if number is not None and not counts_up:
        raise FeedError(
            f"line {header.lines_before + 1} should name the columns, but holds {number!r}: give "
            "--no-header if it is a row, or --header if these are names"
        )
