"""Which rows of a chain are in view: those asked for, or else all that are not folded away."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dataflow.debug.scopes import Scopes
from dataflow.debug.show.folding import Fold, find_folds
from dataflow.debug.show.rows import Row, Section
from dataflow.debug.text import count_of
from dataflow.misspellings import suggestion
from nodes.node import Node
from tensor_map.errors import FeedError

_STEPS_AROUND = 3
_POSITION = re.compile(r"#?([0-9]{1,18})")


class Selection:
    """`match` is a regular expression, and `around` names a node or a value."""

    def __init__(
        self,
        top: Section,
        scopes: Scopes,
        fold: bool = False,
        match: str | None = None,
        around: str | None = None,
    ) -> None:
        self.top = top
        self.scopes = scopes
        #: None where nothing is cut.
        self.chosen: set[Node] | None = None
        if match is not None:
            self.chosen = self._matching(match)
        if around is not None:
            near = self._near(around)
            self.chosen = near if self.chosen is None else near & self.chosen
        folding = fold and self.chosen is None
        self.folds = {one: find_folds(one, scopes) if folding else [] for one in top.sections()}
        self.is_brief = self.chosen is not None or any(self.folds.values())

    def items(self, section: Section) -> Iterator[Row | Fold]:
        position = 0
        for fold in self.folds[section]:
            yield from section.rows[position : fold.start]
            yield fold
            position = fold.stop
        yield from self.chosen_rows(section)[position:]

    def chosen_rows(self, section: Section) -> list[Row]:
        """Folded or not. A node is chosen with any node of its subgraphs."""
        return [
            row
            for row in section.rows
            if self.chosen is None
            or row.node in self.chosen
            or any(map(self.chosen_rows, row.subgraphs.values()))
        ]

    def is_folded(self, section: Section, position: int) -> bool:
        return any(fold.start <= position < fold.stop for fold in self.folds[section])

    def find(self, name: str | int) -> list[tuple[Section, Row]]:
        """The node at that position, or else those that have, replace or make that name."""
        text = str(name)
        everywhere = [(section, row) for section in self.top.sections() for row in section.rows]
        named = [(section, row) for section, row in everywhere if text in _names(row.node)]
        if (position := _POSITION.fullmatch(text)) and (
            isinstance(name, int) or text.startswith("#") or not named
        ):
            return [(self.top, self.row_at(int(position[1])))]
        found = named or [(section, row) for section, row in everywhere if text in row.node.inputs]
        found = found or [
            (section, row) for section, row in everywhere if text in self.scopes.label(row.node)
        ]
        if not found or not text:
            known = [one for _, row in everywhere for one in _names(row.node)]
            raise FeedError(f"the chain has no node or value {text!r}{suggestion(text, known)}")
        return found

    def row_at(self, position: int) -> Row:
        if not 0 <= position < len(self.top.rows):
            count = count_of(len(self.top.rows), "node")
            raise FeedError(f"there is no #{position}: the chain has {count}, counted from 0")
        return self.top.rows[position]

    def _matching(self, pattern: str) -> set[Node]:
        try:
            search = re.compile(pattern).search
        except re.error as error:
            raise FeedError(f"{pattern!r} is no regular expression: {error}") from None
        return {
            row.node
            for section in self.top.sections()
            for row in section.rows
            if any(map(search, searchable_texts(section, row.node, self.scopes)))
        }

    def _near(self, name: str) -> set[Node]:
        near = set()
        for section, row in self.find(name):
            digraph = section.graph.digraph
            for neighbours in (digraph.predecessors, digraph.successors):
                reached = {row.node}
                for _ in range(_STEPS_AROUND):
                    reached |= {one for node in reached for one in neighbours(node)}
                near |= reached
        return near


def searchable_texts(section: Section, node: Node, scopes: Scopes) -> list[str]:
    """Its operators and names, with those of what it replaces, its results and its weights."""
    weights = [name for name in node.inputs if name in section.graph.constants]
    operators = [one.op_type for one in (node, *node.originals)]
    return list(dict.fromkeys([*operators, scopes.label(node), *_names(node), *weights]))


def _names(node: Node) -> list[str]:
    return [name for one in (node, *node.originals) for name in (one.name, *one.outputs) if name]
