"""What a plan is made of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from dataflow.graph.graph import Graph
from nodes.node import Node
from tensor_map.entries import Entry
from tensor_map.layout import Layout

if TYPE_CHECKING:
    from dataflow.native.jit.calls import Call
    from dataflow.native.runtime.tables import Table


@dataclass(slots=True, eq=False)
class Operation:
    """A node that costs a step. It has `calls` where that step is native."""

    node: Node
    inputs: Sequence[Entry | None]
    outputs: Sequence[Entry | None]
    calls: Sequence[Call] | None = None
    scratch: Sequence[Entry] = ()

    @property
    def is_native(self) -> bool:
        return self.calls is not None


@dataclass(slots=True, eq=False)
class Branch:
    """An If whose arms are planned in place, and write the same outputs."""

    node: Node
    condition: Entry
    arms: tuple[list[Action], list[Action]]

    @property
    def is_native(self) -> bool:
        return all(action.is_native for arm in self.arms for action in arm)


Action: TypeAlias = Operation | Branch


def flatten(actions: Sequence[Action]) -> Iterator[Action]:
    for action in actions:
        yield action
        if isinstance(action, Branch):
            for arm in action.arms:
                yield from flatten(arm)


@dataclass(eq=False)
class Stage:
    """The part of a chain whose sizes are known at one time.

    It ends with the graph, or at `barrier`: a node whose output sizes only running it can tell.
    The next stage takes that node's outputs as its `inputs`.
    """

    graph: Graph
    depth: int
    inputs: list[Entry | None]
    fed: dict[str, Entry]  # the graph's own inputs
    entries: dict[str, Entry]
    actions: list[Action]
    barrier: Node | None
    outputs: list[Entry]  # the graph's, where there is no barrier
    layout: Layout
    #: Each run of native actions, by the first of them.
    tables: dict[Action, Table] = field(default_factory=dict)

    @property
    def cost(self) -> int:
        """About how many bytes the plan itself takes."""
        return 2000 + 500 * len(self.entries) + 1500 * len(self.actions)
