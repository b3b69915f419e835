"""What there is to tell about each node of a chain, whatever it is then printed as."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from dataflow.debug.reasons import why_numpy
from dataflow.graph.graph import Graph
from dataflow.graph.shapes import determine_specs
from dataflow.planning.actions import Action, flatten, operations_in
from dataflow.planning.stage import Stage
from nodes.node import Node
from nodes.support.subgraphs import SubgraphNode
from tensor_map.errors import DataflowError
from tensor_map.memory.entries import Buffer, Entry, Home
from tensor_map.memory.layout import Layout
from tensor_map.sizes.assumptions import Assumptions
from tensor_map.sizes.recording import value_of
from tensor_map.sizes.specs import Spec, UnknownSpec

NATIVE, NUMPY, VIEW, SIZED_BY_DATA = "native", "numpy", "view", "sized by data"
KNOWN, INLINED, EMPTY, UNPLANNED = "known before the run", "inlined", "empty", "not planned yet"


@dataclass(frozen=True)
class Placement:
    """`offsets` has the arena offset of each output, or None, during the stage `stage`.

    `why` is the reason for a step that the native engine leaves to NumPy.
    """

    kind: str
    in_place: bool = False
    stage: int = 0
    offsets: tuple[int | None, ...] = ()
    why: str | None = None

    def __str__(self) -> str:
        words = [self.kind, *["in place"] * self.in_place]
        if offsets := [str(offset) for offset in self.offsets if offset is not None]:
            stage = f" in stage {self.stage}" if self.stage else ""
            words.append(f"offset {' '.join(offsets)}{stage}")
        return ", ".join(words) + (f", because {self.why}" if self.why else "")


@dataclass(frozen=True)
class Row:
    position: int
    node: Node
    successors: list[int]
    placement: Placement | None
    subgraphs: dict[str, Section]

    @property
    def replaces(self) -> tuple[Node, ...]:
        """The model's own nodes, where this one is more than a copy of one."""
        originals = self.node.originals
        return originals if [one.op_type for one in originals] != [self.node.op_type] else ()


class Section:
    """The rows of one graph."""

    def __init__(self, graph: Graph, inputs: Mapping[str, Spec], plan: Plan | None) -> None:
        self.graph = graph
        self.specs = _specs(graph, inputs, plan)
        self.rows = [
            Row(
                position,
                node,
                sorted(graph.positions[one] for one in node.successors),
                plan.placement(graph, node) if plan else None,
                dict(self._subgraphs(node, plan)),
            )
            for node, position in graph.positions.items()
        ]

    def spec(self, name: str) -> Spec:
        return self.specs.get(name, UnknownSpec())

    def source(self, name: str) -> str | None:
        """`#3` for the first output of node 3 and `#3.1` for the next; None if no node makes it."""
        node = self.graph.producers.get(name)
        if node is None:
            return None
        index = node.outputs.index(name)
        return f"#{self.graph.positions[node]}{f'.{index}' if index else ''}"

    def sections(self) -> Iterator[Section]:
        yield self
        for row in self.rows:
            for inner in row.subgraphs.values():
                yield from inner.sections()

    def _subgraphs(self, node: Node, plan: Plan | None) -> Iterator[tuple[str, Section]]:
        if not isinstance(node, SubgraphNode):
            return
        given = [self.spec(name) if name else None for name in node.inputs]
        for attribute, graph in node.subgraphs.items():
            assert isinstance(graph, Graph)
            inputs = graph.inputs
            with suppress(DataflowError), Assumptions().recording():
                inputs = dict(zip(inputs, node.subgraph_inputs(graph, given), strict=True))
            yield attribute, Section(graph, inputs, plan)


class Plan:
    """The stages of a run, or just the first of them, indexed by node."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages
        self.graph = stages[0].graph
        self.entries: dict[str, Entry] = {}
        self._stage_of: dict[Buffer, Stage] = {}
        for stage in reversed(stages):  # a value is described by the stage that makes it
            self.entries |= stage.entries
            made = [entry for one in operations_in(stage.actions) for entry in one.entries]
            buffers = [entry.buffer for entry in (*stage.entries.values(), *made)]
            self._stage_of |= dict.fromkeys(filter(None, buffers), stage)
        self._layouts = {stage: layout_of(stage) for stage in stages}
        self.barriers = {stage.barrier for stage in stages}
        self.actions: dict[Node, Action] = {
            action.node: action for stage in stages for action in flatten(stage.actions)
        }

    def placement(self, graph: Graph, node: Node) -> Placement | None:
        action = self.actions.get(node)
        entries: Sequence[Entry | None] = getattr(action, "outputs", ())
        if graph is self.graph:
            entries = [self.entries.get(name) for name in node.outputs]
        elif action is None:
            return None
        made = [entry for entry in entries if entry is not None]
        if node in self.barriers:
            kind = SIZED_BY_DATA
        elif action is not None:
            kind = NATIVE if action.is_native else NUMPY
        elif not made:
            kind = UNPLANNED
        elif all(entry.value is not None for entry in made):
            kind = KNOWN
        elif isinstance(node, SubgraphNode):
            kind = INLINED
        else:
            kind = VIEW if any(entry.size for entry in made) else EMPTY
        buffer = made[0].buffer if made else None
        reason = why_numpy(node, action) if kind in (NUMPY, SIZED_BY_DATA) else None
        return Placement(
            kind,
            action is not None and buffer is not None and buffer.overwrites is not None,
            self.stages.index(self._stage_of[buffer]) if buffer else 0,
            tuple(map(self._offset, made)),
            reason.cause if reason else None,
        )

    def _offset(self, entry: Entry) -> int | None:
        buffer = entry.buffer
        if buffer is None or buffer.home is not Home.ARENA or buffer.index < 0:
            return None
        offsets = self._layouts[self._stage_of[buffer]].offsets
        return offsets[buffer.index] + entry.start * entry.dtype.itemsize


def layout_of(stage: Stage) -> Layout:
    """For the sizes that it was planned for."""
    offsets, nbytes, peak = stage.arena.layout
    return Layout(list(map(value_of, offsets)), value_of(nbytes), value_of(peak))


def _specs(graph: Graph, inputs: Mapping[str, Spec], plan: Plan | None) -> dict[str, Spec]:
    if plan is None and graph.specs:
        return graph.specs
    with Assumptions().recording():
        specs = determine_specs(graph, inputs, graph.constants, lenient=True)
    if plan is not None and graph is plan.graph:
        specs |= {name: entry.spec for name, entry in plan.entries.items()}
    return specs
