"""A stage: the part of a chain whose sizes are known at one time, as a function on slots."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

from dataflow.graph.graph import Graph
from dataflow.planning.actions import Action
from dataflow.planning.own_nodes import Barrier
from nodes.node import Node
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry
from tensor_map.memory.layout import ArenaPlan
from tensor_map.sizes.recording import Recording
from tensor_map.sizes.specs import Spec

#: A tensor's dtype, or any other value's spec.
Kind: TypeAlias = DType | Spec


class Frame(Protocol):
    """A run's values by slot: the feeds, what stages hand to each other, and the outputs."""

    def __getitem__(self, slot: int, /) -> Any: ...


class Input(NamedTuple):
    """What a stage asks of a slot. `shape` and `elements` are the registers that it loads."""

    slot: int
    kind: Kind
    shape: tuple[int, ...] = ()
    elements: tuple[int, ...] = ()


class Storage(enum.Enum):
    BYTES = "numbers that only later stages read"
    OBJECT = "an array, a list or a dict, which Python can be given"
    GROWING = "numbers that begin with those that the slot already holds"


class Result(NamedTuple):
    """The entry's buffer is external, and names the slot."""

    entry: Entry
    storage: Storage
    nbytes: int

    @property
    def slot(self) -> int:
        assert self.entry.buffer is not None
        return self.entry.buffer.index


@dataclass(eq=False)
class Stage:
    """It serves all `inputs` that meet its recording's guards.

    To run it is to make room for its `results`, do its `actions`, make its `moves` (from one slot
    to another), and empty the slots in `releases`. The run goes on at the place numbered
    `following`; without one it ends, and `outputs` are the slots that it returns.
    """

    graph: Graph
    recording: Recording
    entries: dict[str, Entry]  # of the outermost graph
    inputs: list[Input]
    actions: list[Action]
    results: list[Result]
    arena: ArenaPlan
    external_bytes: int = 0  # of the feeds that it reads, and the results that it adds
    moves: list[tuple[int, int]] = field(default_factory=list)
    releases: list[int] = field(default_factory=list)
    following: int | None = None
    outputs: list[int] = field(default_factory=list)
    slot_count: int = 0  # more than any slot that it names
    #: The node that it could not plan, because a size in it depends on data.
    stopped_at: Node | None = None
    #: The Loop that it begins inside, which is named if memory runs out.
    loop: Node | None = None
    #: The nodes that make each new size plan again.
    pinned_by: list[Node] = field(default_factory=list)
    encoding: Any = None  # what the engine has made of all this

    @property
    def barrier(self) -> Node | None:
        """The node that it ends by running in Python, since only that tells its sizes."""
        nodes = (action.node for action in self.actions)
        return next((node.node for node in nodes if isinstance(node, Barrier)), None)
