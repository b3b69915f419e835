"""The result of `show`: a chain, as text, HTML, Graphviz or plain data."""

from __future__ import annotations

import copy
import html
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from dataflow.debug.scopes import Scopes
from dataflow.debug.show.detail import NodeDetail, count_trees, describe_trees
from dataflow.debug.show.folding import Fold
from dataflow.debug.show.graphviz import to_dot
from dataflow.debug.show.listing import format_listing
from dataflow.debug.show.rows import Plan, Section, layout_of
from dataflow.debug.show.selection import Selection
from dataflow.debug.text import Page, Report, count_of, name_of, names_of, printable
from dataflow.debug.watching import describe_replanning
from dataflow.graph.graph import Graph
from dataflow.planning.stage import Stage
from nodes.node import Node
from tensor_map.errors import FeedError
from tensor_map.memory.allocation import format_bytes


class Chain(Report):
    """`stages` is a plan of `graph`, or the start of one. The file has `raw_count` nodes."""

    def __init__(
        self,
        graph: Graph,
        raw_count: int,
        stages: Sequence[Stage] = (),
        pinned_by: Sequence[Node] = (),
    ) -> None:
        self._raw_count = raw_count
        self._stages = stages
        self._pinned_by = [str(node) for node in pinned_by]
        inputs = graph.inputs
        if stages:
            inputs = {name: stages[0].entries[name].spec for name in inputs}
        self._top = Section(graph, inputs, Plan(stages) if stages else None)
        self.view = Selection(self._top, Scopes())

    @property
    def stages(self) -> Sequence[Stage]:
        return self._stages

    def viewed(
        self, scopes: Scopes, fold: bool, match: str | None = None, around: str | None = None
    ) -> Chain:
        """The same chain, folded or cut down."""
        other = copy.copy(self)
        other.view = Selection(self._top, scopes, fold, match, around)
        return other

    def node(self, name: int | str) -> NodeDetail:
        """One node whole, by its position, its name or the name of a value that it makes."""
        first, *others = self.view.find(name)
        if others:
            places = ", ".join(f"#{row.position}" for _, row in [first, *others[:7]])
            raise FeedError(f"{name!r} fits {len(others) + 1} nodes, such as {places}: choose one")
        return NodeDetail(*first)

    def format(self, page: Page) -> str:
        lines = format_listing(self.view, page)
        for label, text in self.totals_in_words():
            if label == "total" and any(self.view.folds.values()):
                text += "; --all unfolds the chain"
            lines += page.wrap(text, f"{label:9}")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        return {**_as_data(self.view, self._top), "totals": self._totals()}

    def to_dot(self) -> str:
        return to_dot(self.view)

    def _repr_html_(self) -> str:
        titles = ["#", "operator", "name", "inputs", "outputs", "next"]
        titles += ["plan", "replaces"] if self._stages else []
        lines = [_html_row("th", titles), *_html_rows(self.view, self._top, 0, len(titles))]
        totals = "".join(
            f"<p>{label}: {html.escape(text)}</p>" for label, text in self.totals_in_words()
        )
        return f"<table>{''.join(lines)}</table>{totals}"

    def _totals(self) -> dict[str, Any]:
        sections = list(self._top.sections())
        constants = {id(one): one for part in sections for one in part.graph.constants.values()}
        nodes = [row.node for part in sections for row in part.rows]
        for node in nodes:  # classical models keep their weights in attributes
            constants |= {id(x): x for x in node.attributes.values() if isinstance(x, np.ndarray)}
        totals: dict[str, Any] = {
            "nodes": len(self._top.rows),
            "nodes_in_file": self._raw_count,
            "constant_bytes": sum(one.nbytes for one in constants.values()),
        }
        if forests := [forest for node in nodes if (forest := count_trees(node))]:
            totals["trees"], totals["tree_nodes"] = map(sum, zip(*forests, strict=True))
        if self._stages:
            kinds = Counter(row.placement.kind for row in self._top.rows if row.placement)
            totals |= {
                "kinds": dict(kinds.most_common()),
                "in_place": sum(row.placement.in_place for row in self._top.rows if row.placement),
                "stages": len(self._stages),
                "arena_bytes": max(layout_of(stage).nbytes for stage in self._stages),
                "plans_again_for": self._pinned_by,
            }
        return totals

    def totals_in_words(self) -> Iterator[tuple[str, str]]:
        totals = self._totals()
        nodes = count_of(totals["nodes"], "node")
        if totals["nodes"] != self._raw_count:
            nodes += f" ({self._raw_count:,} in the file)"
        holds = f"{format_bytes(totals['constant_bytes'])} of constants"
        if "trees" in totals:
            holds = describe_trees(totals["trees"], totals["tree_nodes"])
        if self.view.chosen is not None:
            holds += f"; {len(self.view.chosen_rows(self._top))} shown"
        yield "total", f"{nodes}, {holds}"
        if not self._stages:
            return
        kinds = ", ".join(f"{count} {kind}" for kind, count in totals["kinds"].items())
        stages = f" in {totals['stages']} stages" if totals["stages"] > 1 else ""
        arena = f"arena of {format_bytes(totals['arena_bytes'])}{stages}"
        yield "plan", "; ".join(filter(None, [kinds, f"{totals['in_place']} in place", arena]))
        if self._pinned_by:
            yield "", printable(describe_replanning(self._pinned_by))
        last = self._stages[-1]
        if last.following is not None and last.stopped_at in last.graph.positions:
            position = last.graph.positions[last.stopped_at]
            yield "", f"what follows #{position} is planned once that has run: give feeds to see it"


def _as_data(view: Selection, section: Section) -> dict[str, Any]:
    def values(names: Iterable[str]) -> list[dict[str, str]]:
        return [{"name": name, "type": str(section.spec(name))} for name in names if name]

    nodes = [
        {
            "position": row.position,
            "op_type": row.node.op_type,
            "name": name_of(row.node),
            "inputs": values(row.node.inputs),
            "outputs": values(row.node.outputs),
            "successors": row.successors,
            "replaces": [{"op_type": one.op_type, "name": one.name} for one in row.replaces],
            "plan": row.placement and asdict(row.placement),
            "subgraphs": {name: _as_data(view, inner) for name, inner in row.subgraphs.items()},
        }
        for row in view.chosen_rows(section)
    ]
    return {
        "inputs": values(section.graph.inputs),
        "nodes": nodes,
        "outputs": values(section.graph.outputs),
        "folds": [fold._asdict() for fold in view.folds[section]],
    }


def _html_rows(view: Selection, section: Section, depth: int, columns: int) -> Iterator[str]:
    def values(names: Iterable[str]) -> list[str]:
        return [f"{name} {section.spec(name)}" for name in names if name]

    indent = "\N{EM SPACE}" * depth
    blank = [""] * columns
    yield _html_row(
        "td", ["", "inputs", "", "", values(section.graph.inputs), *blank][:columns], indent
    )
    for row in view.items(section):
        if isinstance(row, Fold):
            text = html.escape(printable(f"#{row.start} to #{row.stop - 1}: {row.text}"))
            yield f"<tr><th align=left colspan={columns}>{indent}{text}</th></tr>"
            continue
        node, successors = row.node, " ".join(map(str, row.successors))
        cells = [str(row.position), node.op_type, name_of(node), values(node.inputs)]
        cells += [
            values(node.outputs),
            successors,
            str(row.placement or ""),
            names_of(row.replaces),
        ]
        yield _html_row("td", cells[:columns], indent)
        for name, inner in row.subgraphs.items():
            yield _html_row("th", ["", f"{name}:", *blank][:columns], indent + "\N{EM SPACE}")
            yield from _html_rows(view, inner, depth + 1, columns)
    yield _html_row(
        "td", ["", "outputs", "", values(section.graph.outputs), *blank][:columns], indent
    )


def _html_row(tag: str, cells: Sequence[Sequence[str]], indent: str = "") -> str:
    texts = [
        "<br>".join(
            html.escape(printable(one)) for one in ([cell] if isinstance(cell, str) else cell)
        )
        for cell in cells
    ]
    texts[1] = indent + texts[1]
    return f"<tr>{''.join(f'<{tag} align=left>{text}</{tag}>' for text in texts)}</tr>"
