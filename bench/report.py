"""Turns pytest-benchmark's JSON into the tables of docs/performance.md and the README's chart."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.contestants import CONTESTANTS
from tensor_map.memory import format_bytes

Row = dict[str, dict[str, Any]]  # a model's figures, by runtime

DOCS = Path(__file__).parent.parent / "docs"
START, END = "<!-- make bench writes from here -->", "<!-- to here -->"
PEERS = ("onnxruntime", "OpenVINO", "tract")


def main(results_path: str) -> None:
    results = json.loads(Path(results_path).read_text("utf-8"))
    rows: dict[str, Row] = {}
    for one in results["benchmarks"]:
        figures = one["extra_info"] | {"median": one["stats"]["median"]}
        best = rows.setdefault(one["group"], {}).setdefault(figures["runtime"], figures)
        for name in figures.keys() & {"median", "p99", "first_result"}:
            best[name] = min(best.get(name, math.inf), figures[name])
    text = "\n\n".join([_setting(results["machine_info"], rows), *_tables(rows)])
    print(text)
    page = DOCS / "performance.md"
    between = re.compile(f"{START}.*{END}", re.DOTALL)
    page.write_text(
        between.sub(lambda _: f"{START}\n{text}\n{END}", page.read_text("utf-8")), "utf-8"
    )
    _draw(rows, DOCS / "speed.png")


def _lead(row: Row, ours: str, peers: Iterable[str]) -> float | None:
    """The fastest peer's time over ours."""
    fastest = min(row[peer]["median"] for peer in peers if peer in row)
    return fastest / row[ours]["median"] if ours in row else None


def _leads(row: Row) -> tuple[float | None, float | None]:
    return _lead(row, "dataflow", PEERS), _lead(
        row, "dataflow bound", (*PEERS, "onnxruntime bound")
    )


def _setting(machine: dict[str, Any], rows: dict[str, Row]) -> str:
    seen = {name: figures for row in rows.values() for name, figures in row.items()}
    versions = ", ".join(f"{name} {seen[name]['version']}" for name in PEERS if name in seen)
    return (
        f"{machine['cpu']['brand_raw']}, {machine['system']}, Python {machine['python_version']}; "
        f"threads: {seen['dataflow']['threads']}; {versions}."
    )


def _tables(rows: dict[str, Row]) -> Iterable[str]:
    def column(runtime: str, figure: str, scale: float) -> Callable[[Row], str]:
        return lambda row: _rounded(row[runtime][figure] * scale) if runtime in row else "-"

    def lead(index: int) -> Callable[[Row], str]:
        return lambda row: "-" if (ratio := _leads(row)[index]) is None else f"{ratio:.2f}x"

    medians = {name: column(name, "median", 1e6) for name in CONTESTANTS}
    yield "Median microseconds per call:"
    yield _table(rows, {"lead of run": lead(0), "lead of bound": lead(1), **medians})
    yield "The 99th percentile in microseconds, milliseconds to the first result, and the arena:"
    yield _table(
        rows,
        {
            **{f"p99 {name}": column(name, "p99", 1e6) for name in ("dataflow", "onnxruntime")},
            **{f"first {name}": column(name, "first_result", 1e3) for name in ("dataflow", *PEERS)},
            "arena": lambda row: format_bytes(row["dataflow"]["arena_bytes"]),
        },
    )


def _rounded(number: float) -> str:
    return f"{number:.1f}" if number < 100 else f"{float(f'{number:.3g}'):,.0f}"


def _table(rows: dict[str, Row], columns: dict[str, Callable[[Row], str]]) -> str:
    lines = [["Model", *columns], ["---", *["--:"] * len(columns)]]
    lines += [[model, *(cell(row) for cell in columns.values())] for model, row in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _draw(rows: dict[str, Row], path: Path) -> None:
    figure = Figure((8, 0.4 * len(rows) + 1), dpi=110, layout="constrained")
    axes = figure.subplots()
    models = sorted(rows, key=lambda model: _leads(rows[model])[0] or 0)
    forms = (("session.run", 0.2, "#1f6fb2"), ("bound step", -0.2, "#e08a1e"))
    for index, (label, shift, colour) in enumerate(forms):
        leads = [_leads(rows[model])[index] or 0 for model in models]
        places = [place + shift for place in range(len(models))]
        bars = axes.barh(places, leads, 0.4, label=label, color=colour)
        axes.bar_label(bars, [f"{one:.1f}x" if one else "" for one in leads], padding=2, fontsize=8)
    axes.axvline(1, color="#444444", linewidth=1)
    axes.set_yticks(range(len(models)), models)
    axes.set_xlabel("Times as fast as the fastest of onnxruntime, OpenVINO and tract")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path)


if __name__ == "__main__":
    main(sys.argv[1])
