"""Turns pytest-benchmark's JSON into the tables of docs/performance.md and the README's chart."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.contestants import CONTESTANTS

Row = dict[str, dict[str, Any]]  # a model's figures, by runtime

DOCS = Path(__file__).parent.parent / "docs"
END = "<!-- to here -->"
PEERS = ("onnxruntime", "OpenVINO", "tract")


def main(results_path: str) -> None:
    results = json.loads(Path(results_path).read_text("utf-8"))
    rows: dict[str, Row] = {}
    for one in results["benchmarks"]:
        figures = one["extra_info"]
        if "runtime" in figures:  # which one that sat out lacks
            rows.setdefault(one["group"], {})[figures["runtime"]] = figures | figures["ours"]
    replace_block("calls", f"{_setting(results['machine_info'], rows)}\n\n{_table(rows)}")
    _draw(rows, DOCS / "speed.png")


def replace_block(name: str, text: str) -> None:
    """Prints `text`, and puts it between that name's two marks in the page."""
    print(text)
    page, start = DOCS / "performance.md", f"<!-- make bench writes the {name} from here -->"
    between = re.compile(f"{start}.*?{END}", re.DOTALL)
    written = between.sub(lambda _: f"{start}\n{text}\n{END}", page.read_text("utf-8"))
    page.write_text(written, "utf-8")


def table_of(lines: list[list[str]]) -> str:
    """Markdown, with the first line as its head."""
    rule = ["---", *["--:"] * (len(lines[0]) - 1)]
    return "\n".join(f"| {' | '.join(line)} |" for line in (lines[0], rule, *lines[1:]))


def _lead(row: Row, ours: str, peers: Iterable[str]) -> float | None:
    """The fastest peer's time over ours, from the lead of each over onnxruntime."""
    leads = {name: figures["lead"] or 1 for name, figures in row.items()}
    return leads[ours] / max(leads[peer] for peer in peers if peer in row) if ours in row else None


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


def _table(rows: dict[str, Row]) -> str:
    tails = ("dataflow", "onnxruntime")
    lines = [["Model", "lead of run", "lead of bound", *CONTESTANTS, *(f"p99 {n}" for n in tails)]]
    for model, row in rows.items():
        leads = ["-" if ratio is None else f"{ratio:.2f}x" for ratio in _leads(row)]
        times = [_rounded(row[n]["seconds"] * 1e6) if n in row else "-" for n in CONTESTANTS]
        lines.append([model, *leads, *times, *(_rounded(row[n]["p99"] * 1e6) for n in tails)])
    return table_of(lines)


def _rounded(number: float) -> str:
    return f"{number:.1f}" if number < 100 else f"{float(f'{number:.3g}'):,.0f}"


def _draw(rows: dict[str, Row], path: Path) -> None:
    figure = Figure((8, 0.3 * len(rows) + 1), dpi=110, layout="constrained")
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
