"""Where stages begin, and the slots in which they hand values to each other.

Both are named by positions in the chain, so every plan of a graph means the same by them.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

from dataflow.graph.graph import Graph
from nodes.control_flow.loop import Loop
from nodes.support.subgraphs import SubgraphNode

#: A value's name in its graph; or a role and a number, for one that only plans have.
Name: TypeAlias = str | tuple[str, int]
#: The position and the attribute of each node on the way down to a subgraph.
Path: TypeAlias = tuple[tuple[int, str], ...]

#: The position before a Loop's body, where a stage asks whether the body is to run again.
LOOP_TEST = -1


class Place(NamedTuple):
    """Before a node of a graph or subgraph. One past the last node is the end."""

    is_fallback: bool
    path: Path
    position: int


#: Where every run begins, before the feeds have chosen between the graph and its fallback.
BEGINNING = Place(False, (), LOOP_TEST)


class Scope:
    """A graph, with the node that holds it and that node's scope if it is a subgraph."""

    def __init__(self, graph: Graph, is_fallback: bool) -> None:
        self.graph = graph
        self.is_fallback = is_fallback
        self.path: Path = ()
        self.outer: Scope | None = None
        self.owner: SubgraphNode | None = None
        #: The outer scope's name for each value that this one captures.
        self.captured: dict[Name, str] = {}

    def inside(self, position: int, attribute: str) -> Scope:
        owner = self.graph.chain[position]
        assert isinstance(owner, SubgraphNode)
        graph = owner.subgraphs[attribute]
        assert isinstance(graph, Graph)
        scope = Scope(graph, self.is_fallback)
        scope.path, scope.outer, scope.owner = (*self.path, (position, attribute)), self, owner
        names = owner.split_captures(list(graph.inputs))[1]
        scope.captured = dict(zip(names, owner.split_captures(owner.inputs)[1], strict=True))
        return scope

    @property
    def owner_position(self) -> int:
        return self.path[-1][0]

    def place(self, position: int) -> Place:
        return Place(self.is_fallback, self.path, position)

    def is_needed(self, name: Name, position: int) -> bool:
        """Whether the node at `position`, or a later one, reads the value.

        A loop's own values, its counter among them, are needed for as long as it goes on.
        """
        if isinstance(name, tuple) or position == LOOP_TEST:
            return True
        if isinstance(self.owner, Loop) and name == next(iter(self.graph.inputs)):
            return True
        return self.graph.last_reads.get(name, -1) >= position


class Numbering:
    """A number for each place and each slot. Threads that race may skip some, and share the rest.

    The beginning is place 0, and the feeds have the first slots.
    """

    def __init__(self, feeds: list[str]) -> None:
        self._feeds = {name: slot for slot, name in enumerate(feeds)}
        self._slots: dict[Hashable, int] = {}
        self._numbers = {BEGINNING: 0}
        self._places = {0: BEGINNING}
        self._new_slots, self._new_numbers = itertools.count(len(feeds)), itertools.count(1)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._feeds, self._slots.copy(), self._numbers.copy()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._feeds, self._slots, self._numbers = state
        self._places = {number: place for place, number in self._numbers.items()}
        self._new_slots = itertools.count(max([len(self._feeds) - 1, *self._slots.values()]) + 1)
        self._new_numbers = itertools.count(max(self._places) + 1)

    def number_of(self, place: Place) -> int:
        if place not in self._numbers:
            number = next(self._new_numbers)
            self._places[number] = place
            self._numbers.setdefault(place, number)
        return self._numbers[place]

    def place(self, number: int) -> Place:
        return self._places[number]

    def slot_of(self, scope: Scope, name: Name) -> int:
        if not scope.path and isinstance(name, str) and name in self._feeds:
            return self._feeds[name]
        return self._slot_for((scope.is_fallback, scope.path, name))

    def spare_for(self, slot: int) -> int:
        """Where a stage that reads the slot puts the value that is to replace it."""
        return self._slot_for(slot)

    def is_feed(self, slot: int) -> bool:
        return slot < len(self._feeds)

    def _slot_for(self, key: Hashable) -> int:
        if key not in self._slots:
            self._slots.setdefault(key, next(self._new_slots))
        return self._slots[key]
