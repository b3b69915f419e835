"""A chain as Graphviz's DOT."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from dataflow.debug.show import rows
from dataflow.debug.show.rows import Section
from dataflow.debug.show.selection import Selection
from dataflow.debug.text import name_of, printable, shorten

_FILLS = {rows.NATIVE: "#d9ecd0", rows.NUMPY: "#fde3c0", rows.SIZED_BY_DATA: "#f6c9c9"}
_LONGEST_LABEL = 40


def to_dot(view: Selection) -> str:
    body = _dot_statements(view, view.top, "n", itertools.count())
    return "\n".join(["digraph chain {", '  node [shape=box, fontname="Helvetica"];', *body, "}"])


def _dot_statements(
    view: Selection, section: Section, prefix: str, serials: Iterator[int]
) -> Iterator[str]:
    graph, chosen = section.graph, view.chosen_rows(section)
    sources = {name: f"{prefix}in{index}" for index, name in enumerate(graph.inputs)}
    sources |= {
        name: f"{prefix}{row.position}" for row in chosen for name in row.node.outputs if name
    }

    def edge(name: str, target: str) -> Iterator[str]:
        if name in sources:
            yield f"  {sources[name]} -> {target} [label={_dot_text(str(section.spec(name)))}];"

    for name in graph.inputs:
        yield f"  {sources[name]} [shape=ellipse, label={_dot_text(name)}];"
    for row in chosen:
        here, placement = f"{prefix}{row.position}", row.placement
        name = shorten(name_of(row.node), _LONGEST_LABEL)
        label = _dot_text(f"#{row.position} {row.node.op_type}", name, str(placement or ""))
        fill = _FILLS.get(placement.kind, "white") if placement else "white"
        yield f'  {here} [label={label}, style=filled, fillcolor="{fill}"];'
        for name in dict.fromkeys(row.node.inputs):
            yield from edge(name, here)
        for name, inner in row.subgraphs.items():
            serial = next(serials)
            yield f"  subgraph cluster{serial} {{"
            yield f"    label={_dot_text(f'{name} of #{row.position}')};"
            yield from (
                f"  {line}" for line in _dot_statements(view, inner, f"g{serial}n", serials)
            )
            yield "  }"
            for index in range(len(inner.graph.outputs)):
                yield f"  g{serial}nout{index} -> {here} [style=dashed];"
    for index, name in enumerate(graph.outputs):
        yield f"  {prefix}out{index} [shape=ellipse, label={_dot_text(name)}];"
        yield from edge(name, f"{prefix}out{index}")


def _dot_text(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines if line) + '"'
