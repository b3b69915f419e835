"""A stage: the part of a chain whose sizes are known at one time, as a function on values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dataflow.graph.graph import Graph
from dataflow.planning.actions import Action
from dataflow.planning.arena import ArenaPlan
from nodes.node import Node
from tensor_map.dtypes import Array
from tensor_map.entries import Entry
from tensor_map.recording import Recording
from tensor_map.specs import Spec


@dataclass(eq=False)
class Start:
    """Where stages begin: at `node`, with a value for each of `inputs`.

    In those specs, a plain integer is a size that is not expected to change.
    """

    graph: Graph
    node: Node | None
    inputs: Mapping[str, Spec]
    depth: int = 0  # how many stages come before
    constants: Mapping[str, Entry] = field(default_factory=dict)  # that those have folded
    sizes: frozenset[str] = frozenset()  # the inputs that hold sizes, whose elements plans follow
    owned: frozenset[str] = frozenset()  # the inputs that are new arrays, and so may be returned
    #: The positions of the inputs whose elements a plan reads. It grows as plans ask for them.
    read: tuple[int, ...] = ()
    #: Until it is set, the next plan from here is exact: most models only ever see one shape.
    sizes_vary: bool = False


@dataclass(eq=False)
class Stage:
    """It takes a value for each of its `inputs`, and makes one for each of its `results`.

    It ends with the graph, or before a node whose output sizes depend on data. That node either
    begins the `following` stage, which reads the sizes, or is the `barrier`, which runs between
    the two. `barrier_inputs` and `handed_on` count through the inputs, then the results, then the
    barrier's outputs. What is handed on is the following stage's inputs, or the graph's outputs.

    A stage with recorded sizes is a template: it serves all inputs that meet its guards.
    """

    start: Start
    graph: Graph
    recording: Recording
    entries: dict[str, Entry]
    inputs: list[Entry]
    actions: list[Action]
    results: list[Entry]
    handed_on: list[int]
    arena: ArenaPlan
    external_bytes: int  # of the inputs and results
    following: Start | None = None
    barrier: Node | None = None
    barrier_inputs: list[int | Array | None] = field(default_factory=list)
    #: The nodes that make each new size plan again.
    pinned_by: list[Node] = field(default_factory=list)
    encoding: Any = None  # what the engine has made of the actions

    @property
    def gives_outputs(self) -> bool:
        """Whether its results are the graph's outputs, in order."""
        first = len(self.inputs)
        in_order = list(range(first, first + len(self.results)))
        return self.following is None and self.handed_on == in_order
