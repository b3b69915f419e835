"""A stage's entries by name, for each graph that it passes through."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from dataflow.graph.graph import Graph
from dataflow.planning.inputs import Inputs
from dataflow.planning.places import Name, Numbering, Scope
from nodes.node import Node
from tensor_map.memory.entries import Entry


class Entries(dict[Name, Entry]):
    """It holds what has been planned, and finds the graph's constants too."""

    def __init__(self, graph: Graph, given: Mapping[Any, Entry] | None = None) -> None:
        super().__init__(given or {})
        self.graph = graph

    def __missing__(self, name: Name) -> Entry:
        return self.graph.constant_entries[str(name)]

    def inputs_of(self, node: Node) -> list[Entry | None]:
        return [self[name] if name else None for name in node.inputs]

    def outputs(self) -> list[Entry]:
        return [self[name] for name in self.graph.outputs]


class ScopedEntries(Entries):
    """What an earlier stage made becomes an input when it is first asked for.

    So a stage has no guard on the values that only pass it by.
    """

    def __init__(
        self, scope: Scope, outer: ScopedEntries | None, inputs: Inputs, numbering: Numbering
    ) -> None:
        super().__init__(scope.graph)
        self.scope = scope
        self.outer = outer
        self.inputs = inputs
        self.numbering = numbering
        #: Those that lie in their own slots already.
        self.loaded: dict[Name, Entry] = {}
        #: Those that every stage knows, beside the graph's constants.
        self.known: dict[Name, Entry] = {}

    def __missing__(self, name: Name) -> Entry:
        if name in self.known:
            return self.known[name]
        if self.outer is not None and name in self.scope.captured:
            return self.outer[self.scope.captured[name]]
        if name in self.graph.constants and name not in self.graph.inputs:
            return super().__missing__(name)
        label = name if isinstance(name, str) else name[0]
        hint = self.graph.specs.get(name) if isinstance(name, str) else None
        self[name] = self.loaded[name] = self.inputs.load(self.slot_of(name), label, hint)
        return self[name]

    def slot_of(self, name: Name) -> int:
        return self.numbering.slot_of(self.scope, name)

    def inside(self, position: int, attribute: str) -> ScopedEntries:
        scope = self.scope.inside(position, attribute)
        return ScopedEntries(scope, self, self.inputs, self.numbering)

    def leave(self, outputs: list[Entry]) -> ScopedEntries:
        """The outer scope's entries, once the node that holds this graph has made `outputs`."""
        assert self.outer is not None and self.scope.owner is not None
        pairs = zip(self.scope.owner.outputs, outputs, strict=False)
        self.outer.update({name: entry for name, entry in pairs if name})
        return self.outer

    def needed_from(self, position: int) -> Iterator[tuple[ScopedEntries, Name]]:
        """The values here and in the scopes around that later stages may read."""
        entries: ScopedEntries | None = self
        captured: set[Name] = set()
        while entries is not None:
            scope = entries.scope
            for name in entries:
                if name in captured or scope.is_needed(name, position):
                    yield entries, name
            if scope.outer is not None:
                position, captured = scope.owner_position + 1, {*scope.captured.values()}
            entries = entries.outer
