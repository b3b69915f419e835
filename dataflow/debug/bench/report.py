"""The result of `bench`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from dataflow.debug.bench.turns import Times
from dataflow.debug.compare.differences import format_snr
from dataflow.debug.text import (
    BOLD,
    RED,
    Column,
    Page,
    Report,
    TableCell,
    count_of,
    format_seconds,
    format_table,
)

_COLUMNS = (
    Column("sizes", 12),
    Column("", 12),
    *(Column(title, right=True) for title in ("first call", "median", "p99")),
    Column("lead", right=True, style=BOLD),
    Column("spread"),
)


@dataclass(frozen=True)
class BenchmarkRow:
    """One set of sizes. `lead` is the rival's time over ours, and `spread` its quartiles.

    `difference` is None if the answers agree. `snr` is the least among the outputs, in dB.
    """

    dims: dict[str, int]
    feeds: dict[str, str]
    ours: Times
    theirs: Times | None = None
    lead: float | None = None
    spread: tuple[float, float] | None = None
    difference: str | None = None
    snr: float | None = None

    @property
    def sizes(self) -> str:
        return " ".join(f"{name}={size}" for name, size in self.dims.items())


class Benchmark(Report):
    """It has a row for each set of sizes."""

    def __init__(
        self, name: str, against: str | None, threads: int | None, rows: list[BenchmarkRow]
    ) -> None:
        self.name = name
        self.against = against
        self.threads = threads
        self.rows = rows

    @property
    def agrees(self) -> bool:
        return not any(row.difference for row in self.rows)

    @property
    def lead(self) -> float | None:
        """The least of the rows'."""
        return min((row.lead for row in self.rows if row.lead is not None), default=None)

    def failures(self, min_lead: float | None = None) -> list[str]:
        """Answers that differ, and leads below `min_lead`, in words."""
        failures = []
        for row in self.rows:
            where = f" at {row.sizes}" if row.dims else ""
            if row.difference:
                failures.append(f"the answers differ{where}, in {row.difference}")
            if min_lead is not None and (row.lead is None or row.lead < min_lead):
                lead = "not measured" if row.lead is None else f"{row.lead:.2f}x"
                failures.append(f"the lead{where} is {lead}; expected at least {min_lead:g}x")
        return failures

    def to_dict(self) -> dict[str, Any]:
        return {
            "against": self.against,
            "threads": self.threads,
            "agrees": self.agrees,
            "rows": [asdict(row) for row in self.rows],
        }

    def format(self, page: Page) -> str:
        lines = [*format_table(_COLUMNS, list(self._cells()), page), ""]
        threads = f"{count_of(self.threads, 'thread')} at most. " if self.threads else ""
        if not self.agrees:
            return "\n".join([*lines, threads + page.paint("The answers differ.", RED)])
        snr = min((row.snr for row in self.rows if row.snr is not None), default=math.inf)
        margin = "" if snr == math.inf else f", to {format_snr(snr)}"
        verdict = f"The answers agree{margin}." if self.against else ""
        return "\n".join([*lines, *page.wrap(threads + verdict)]).rstrip()

    def _cells(self) -> Iterator[list[TableCell]]:
        for row in self.rows:
            lead = "" if row.lead is None else f"{row.lead:.2f}x"
            spread = "" if row.spread is None else "{:.2f} to {:.2f}".format(*row.spread)
            yield [row.sizes, self.name, *_figures(row.ours), lead, spread]
            if row.theirs is not None:
                yield ["", self.against or "", *_figures(row.theirs), "", ""]


def _figures(times: Times) -> list[str]:
    return [format_seconds(seconds) for seconds in (times.first, times.median, times.p99)]
