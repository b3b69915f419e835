"""`dataflow run` on a table: rows stream from a file or a pipe, through the model, to another."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
from tqdm import tqdm

from dataflow.cli.streams import note
from dataflow.debug.text import count_of, some_of
from dataflow.scoring.reading import TableOptions, read_table
from dataflow.scoring.rows import ABSENT, Rows, require_column
from dataflow.scoring.scorer import TableScorer
from dataflow.scoring.writing import CsvWriter, JsonLinesWriter
from dataflow.session import InferenceSession
from tensor_map.dtypes import STRING, Array
from tensor_map.errors import ExecutionError, FeedError

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_JSON_LINES = (".jsonl", ".ndjson")
_TOTALS = ("total", "totals", "grand total", "sum")
_LONGEST_CELL = 1 << 24  # characters; an unclosed quote must not swallow a whole file


def score_table(session: InferenceSession, source: str, options: Namespace) -> None:
    """`source` is the one of `options.feeds` that holds rows. The others are for all rows."""
    given = session.read_feeds(*(one for one in options.feeds if one != source))
    scorer = TableScorer(session, options.columns, options.fetch, given, options.batch_size)
    names = [*(options.columns or scorer.inputs), *options.keep]
    target = None if options.save in (None, Path("-")) else options.save
    csv.field_size_limit(_LONGEST_CELL)
    count = 0
    with ExitStack() as stack:
        data = sys.stdin.buffer if source == "-" else stack.enter_context(open(source, "rb"))
        if target is not None and source != "-" and target.exists() and target.samefile(source):
            raise FeedError(f"the scores would be written over the rows, {source!r}")
        writer = stack.enter_context(_writer(target, options.json))
        progress = stack.enter_context(
            _Progress(data, shown=bool(target) or not sys.stdout.isatty())
        )
        lines = stack.enter_context(_lines(data, source, options.encoding))
        is_json = source.lower().endswith(_JSON_LINES)
        choices = TableOptions(options.header, options.decimal_comma, is_json)
        batches = read_table(lines, scorer.batch_size, names, choices)
        for rows, scores in itertools.chain.from_iterable(map(scorer.score, batches)):
            if not count:
                progress.bar.clear()
                _announce_columns(scorer, options)
                kept = [require_column(name, rows.columns) for name in options.keep]
            writer.write_rows(_beside(rows, kept, scores))
            count += len(rows)
            progress.advance_to(count)
        progress.bar.clear()
        if count:
            _warn_of_totals(rows)
        else:
            writer.write_rows({name: np.empty(0) for name in (*options.keep, *scorer.outputs)})
    if target is not None:
        note(f"saved {count_of(count, 'row')} to {target}")


class _Progress:
    """On a terminal only. It follows the bytes of a file, and counts the rows of a pipe."""

    def __init__(self, data: BinaryIO, shown: bool) -> None:
        self._data = data
        self._size = None
        if data.seekable():
            start = data.tell()
            self._size = data.seek(0, os.SEEK_END)
            data.seek(start)
        unit, disable = "B" if self._size else " rows", None if shown else True
        self.bar = tqdm(total=self._size, unit=unit, unit_scale=True, leave=False, disable=disable)

    def advance_to(self, rows: int) -> None:
        if self._size:
            self.bar.set_postfix_str(count_of(rows, "row"), refresh=False)
        self.bar.update((self._data.tell() if self._size else rows) - self.bar.n)

    def __enter__(self) -> _Progress:
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.close()


@contextmanager
def _lines(data: BinaryIO, source: str, encoding: str) -> Iterator[TextIO]:
    """Errors that are raised while they are read get the file's name."""
    what = "standard input" if source == "-" else repr(source)
    try:
        text = io.TextIOWrapper(data, encoding, newline="")
    except LookupError:
        raise FeedError(f"there is no encoding called {encoding!r}") from None
    try:
        yield text
    except UnicodeError:
        raise FeedError(
            f"{what} is not {codecs.lookup(encoding).name} text: name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16"
        ) from None
    except (FeedError, ExecutionError) as error:
        raise type(error)(f"{what}: {error}") from None
    finally:
        text.detach()


@contextmanager
def _writer(target: Path | None, as_json: bool) -> Iterator[CsvWriter | JsonLinesWriter]:
    """A file takes the target's place only when it is whole, so a failure loses nothing."""
    if target is None:
        yield JsonLinesWriter(sys.stdout) if as_json else CsvWriter(sys.stdout)
        return
    suffix = target.suffix.lower()
    if suffix not in (_JSON_LINES if as_json else (*_SEPARATORS, *_JSON_LINES)):
        kinds = ".jsonl" if as_json else ".csv, .tsv or .jsonl"
        raise FeedError(f"cannot save rows to {str(target)!r}: name a {kinds} file")
    if not target.parent.is_dir():
        raise FeedError(f"cannot save to {str(target)!r}: there is no such folder")
    target = target.resolve()
    draft = target.with_name(f"{target.name}.{os.getpid()}.partial")
    try:
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            separator = _SEPARATORS.get(suffix)
            yield CsvWriter(file, separator) if separator else JsonLinesWriter(file)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _announce_columns(scorer: TableScorer, options: Namespace) -> None:
    """Where they were taken by their order, which only the user can check."""
    (name, source), *others = scorer.sources.items()
    if not (others or options.columns) and list(source.columns) not in ([], [name]):
        note(f"input {name!r} takes {some_of(source.columns)}")


def _warn_of_totals(last: Rows) -> None:
    """A spreadsheet's sums read as any row, and may be one."""
    label = next(iter(last.columns.values()))[-1]
    if isinstance(label, str) and label.strip(" :").casefold() in _TOTALS:
        note(f"warning: {last.place(len(last) - 1)} begins with {label!r}, and was scored as a row")


def _beside(rows: Rows, kept: Sequence[str], scores: Mapping[str, Array]) -> dict[str, Any]:
    for name in kept:
        if name in scores:
            raise FeedError(f"the column {name!r} cannot be kept: an output has its name")
    absent = np.full(len(rows), ABSENT, STRING)
    return {**{name: rows.columns.get(name, absent) for name in kept}, **scores}
