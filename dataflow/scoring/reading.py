"""Reads CSV and JSON Lines a batch at a time, so that memory does not grow with the file."""

from __future__ import annotations

import csv
import itertools
import warnings
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dataflow.debug.feeds.json_values import parse_json
from dataflow.debug.text import count_of
from dataflow.scoring.csv_layout import CsvLayout, find_layout
from dataflow.scoring.rows import Rows, batches_of_records, refuse_repeats
from tensor_map.dtypes import STRING
from tensor_map.errors import FeedError

_FIRST_LINES = 60  # from which the layout is found


class TableOptions(NamedTuple):
    header: bool | None = None  # None for a header, unless the first row looks like data
    decimal_comma: bool = False
    is_json: bool = False  # whatever its first line is


def read_table(
    lines: Iterable[str], size: int, names: Collection[str], options: TableOptions
) -> Iterator[Rows]:
    """JSON Lines if the first line is an object, or else CSV, whose header may hold `names`.

    The lines keep their endings, as `open(newline="")` gives them.
    """
    rest = iter(lines)
    first: list[str] = []
    for line in rest:
        first.append(line if first else line.removeprefix("\ufeff"))
        if first[-1].strip():
            break
    else:
        raise FeedError("it is empty")
    if "\0" in first[-1]:
        raise FeedError("it holds zero bytes, so it is no text, or needs --encoding utf-16-le")
    if first[-1].strip() == "[" or first[-1].lstrip().startswith("[{"):
        raise FeedError("it is one JSON list; expected JSON Lines, with an object on each line")
    if options.is_json or first[-1].lstrip().startswith("{"):
        return batches_of_records(_json_records(itertools.chain(first, rest)), size, _spell_place)
    first += itertools.islice(rest, _FIRST_LINES)
    layout = find_layout(first, names, options.header)
    if layout.titles:
        titles = count_of(layout.titles, "line")
        warnings.warn(
            f"the table starts on line {layout.skipped + 1}, below {titles} of title", stacklevel=1
        )
    return _csv_batches(itertools.chain(first[layout.skipped :], rest), layout, size, options)


def _spell_place(place: tuple[int, int]) -> str:
    return "row {} (line {})".format(*place)


def _json_records(lines: Iterable[str]) -> Iterator[tuple[tuple[int, int], Any]]:
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    for row, (number, line) in enumerate(filled, 1):
        yield (row, number), parse_json(line.strip(), _spell_place((row, number)))


def _csv_batches(
    lines: Iterable[str], layout: CsvLayout, size: int, options: TableOptions
) -> Iterator[Rows]:
    records = _csv_records(lines, layout)
    top = next(records)
    if options.header is False:
        names = [str(number) for number in range(1, len(top[1]) + 1)]
        records = itertools.chain([top], records)
    else:
        names = [cell.strip() for cell in top[1]]
        if len(names) > 1:  # files that were joined end to end repeat their header
            records = (one for one in records if one[1] != top[1])
    refuse_repeats(filter(None, names), "the header")
    while not names[-1]:  # a separator at the end of each line
        names.pop()
    numbered = enumerate(records, 1)
    while batch := list(itertools.islice(numbered, size)):
        places = [(row, line) for row, (line, _) in batch]
        table = np.empty((len(batch), len(names)), STRING)
        for index, (_, (_, cells)) in enumerate(batch):
            if len(cells) < len(names) or any(map(str.strip, cells[len(names) :])):
                raise _uneven(places[index], len(cells), len(names), layout)
            table[index] = cells[: len(names)]
        # A column without a name is an index, as pandas and R write one.
        columns = {name: cells for name, cells in zip(names, table.T, strict=True) if name}
        yield Rows(columns, places, _spell_place, options.decimal_comma)


def _csv_records(lines: Iterable[str], layout: CsvLayout) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row that is not empty, after the line that it starts on."""
    reader = csv.reader(
        lines, delimiter=layout.separator, skipinitialspace=layout.padded, strict=not layout.padded
    )
    line = layout.skipped + 1
    try:
        for cells in reader:
            # In a table of one column, `""` is how writers tell an empty cell from an empty line.
            if cells == [""] or any(map(str.strip, cells)):
                yield line, [cell.strip() for cell in cells] if layout.padded else cells
            line = layout.skipped + reader.line_num + 1
    except csv.Error as error:
        raise FeedError(f"line {line} has a quote out of place, or unclosed: {error}") from None


def _uneven(place: tuple[int, int], cells: int, columns: int, layout: CsvLayout) -> FeedError:
    problem = f"{_spell_place(place)} has {count_of(cells, 'cell')}, but the table has {columns}"
    if cells > columns and layout.separator == ",":
        problem += ": a decimal comma, or a comma in text, needs quotes around its cell"
    return FeedError(problem)
