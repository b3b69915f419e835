"""Makes one stage, from its start to where its sizes run out."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from dataflow.graph.fitting import fits
from dataflow.graph.graph import Graph
from dataflow.planning.actions import Action
from dataflow.planning.arena import plan_arena
from dataflow.planning.boundary import Boundary
from dataflow.planning.engine import Engine
from dataflow.planning.inputs import Inputs
from dataflow.planning.signature import Signature
from dataflow.planning.stage import Stage, Start
from dataflow.planning.stage_builder import Entries, StageBuilder, inputs_of, look_up
from nodes.node import Node
from tensor_map.dtypes import Array
from tensor_map.entries import Entry, Home
from tensor_map.errors import FeedError
from tensor_map.recording import Recording
from tensor_map.specs import Spec, TensorSpec, UnknownSpec


class Purpose(enum.Enum):
    RUN = "the results are the caller's to keep and to change"
    SUBGRAPH = "the results go to a node, which changes no list or dict"
    BOUND_STEP = "inputs and outputs lie in the arena, and keep their contents between calls"
    LISTING = "only the inputs' shapes are known, so no element is read"


@dataclass(frozen=True)
class Request:
    """What all the stages of one planner share.

    `fallback_graph` gives the graph for inputs that do not meet `graph`'s assumptions. `carry` maps
    a bound step's outputs to the inputs that they become.
    """

    graph: Graph
    engine: Engine
    fallback_graph: Callable[[], Graph] | None = None
    purpose: Purpose = Purpose.RUN
    carry: Mapping[str, str] = field(default_factory=dict)
    adapt: Callable[[Stage], None] | None = None  # may change each stage before it is encoded


class Draft:
    """The `recording` is active while it is used. Unless it `is_template`, it stays empty."""

    def __init__(
        self,
        request: Request,
        start: Start,
        signature: Signature,
        recording: Recording,
        is_template: bool,
    ) -> None:
        self.request = request
        self.start = start
        self.recording = recording
        self.is_template = is_template
        may_read = request.purpose in (Purpose.RUN, Purpose.SUBGRAPH)
        inputs = Inputs(start, signature, recording if is_template else None, may_read)
        self.graph, self.first = start.graph, start.node
        if not start.depth and request.fallback_graph:
            names = list(start.inputs)
            if not fits(self.graph, inputs.specs, lambda name: inputs.truth_of(names.index(name))):
                self.graph = request.fallback_graph()
                self.first = self.graph.first
        self.inputs = inputs.entries(start, self.graph.specs)
        self.entries: Entries = {**start.constants, **self.inputs}
        self.actions: list[Action] = []
        self.builder = StageBuilder(request.engine, inputs, recording, not start.sizes_vary)

    def finish(self) -> Stage:
        stopped_at = self.builder.follow(self.graph, self.first, self.entries, self.actions)
        self.recording.cause = None
        if self.request.purpose is Purpose.BOUND_STEP:
            return self._bound_stage(stopped_at)
        boundary = Boundary(self.request.engine, self.inputs, self.actions)
        if stopped_at is None:
            return self._stage(boundary, self._hand_on_outputs(boundary))
        return self._stage_before(stopped_at, boundary)

    def _stage(self, boundary: Boundary, handed_on: list[int]) -> Stage:
        inputs = boundary.connect_inputs()
        arena = plan_arena((), self.actions, (), self.request.engine.settings.reuse_memory)
        external = [entry.tensor.nbytes for entry in inputs + boundary.results if entry.is_tensor]
        return Stage(
            self.start,
            self.graph,
            self.recording,
            self.entries,
            inputs,
            self.actions,
            boundary.results,
            handed_on,
            arena,
            sum(external),
        )

    def _outputs(self) -> list[Entry]:
        return [look_up(self.graph, self.entries, name) for name in self.graph.outputs]

    def _hand_on_outputs(self, boundary: Boundary) -> list[int]:
        detaches = self.request.purpose is not Purpose.SUBGRAPH
        owned = {
            entry: slot
            for slot, (name, entry) in enumerate(self.inputs.items())
            if name in self.start.owned
        }
        return [
            owned.pop(entry) if entry in owned else boundary.add_result(name, entry, detaches)
            for name, entry in zip(self.graph.outputs, self._outputs(), strict=True)
        ]

    def _stage_before(self, node: Node, boundary: Boundary) -> Stage:
        """The values that are still needed become results, unless they are inputs or constants."""
        given = inputs_of(self.graph, self.entries, node)
        is_barrier = not self.builder.waits_for_sizes(node, given)
        position, reads = self.graph.positions[node], self.graph.last_reads
        live = {name: one for name, one in self.entries.items() if reads.get(name, -1) >= position}
        constants = {name: entry for name, entry in live.items() if entry.value is not None}
        inputs = {name: slot for slot, name in enumerate(self.inputs)}
        slots = {
            name: inputs[name] if name in inputs else boundary.add_result(name, entry, False)
            for name, entry in live.items()
            if name not in constants
        }
        owned = {name for name in slots if name not in inputs and live[name].is_tensor}
        specs = {name: live[name].spec for name in slots}
        barrier_inputs: list[int | Array | None] = []
        if is_barrier:
            for name, entry in zip(node.inputs, given, strict=True):
                barrier_inputs.append(None if entry is None else slots.get(name, entry.value))
            for slot, name in enumerate(node.outputs, len(inputs) + len(boundary.results)):
                slots[name], specs[name] = slot, self.graph.specs.get(name, UnknownSpec())
            specs = {
                name: spec
                for name, spec in specs.items()
                if name and reads.get(name, -1) > position
            }
        stage = self._stage(boundary, [slots[name] for name in specs])
        if is_barrier:
            stage.barrier, stage.barrier_inputs = node, barrier_inputs
        stage.following = self._start_at(node.next if is_barrier else node, specs, constants, owned)
        return stage

    def _start_at(
        self, node: Node | None, specs: dict[str, Spec], constants: Entries, owned: set[str]
    ) -> Start:
        sizes = {
            name for name in specs if name in self.entries and self.entries[name].home is Home.SIZES
        }
        sizes = {name for name in sizes if not self.entries[name].has_recorded_sizes}
        return Start(
            self.graph,
            node,
            specs,
            self.start.depth + 1,
            constants,
            frozenset(sizes),
            frozenset(owned | self.start.owned),
            read=tuple(position for position, name in enumerate(specs) if name in sizes),
            sizes_vary=self.is_template,
        )

    def _bound_stage(self, stopped_at: Node | None) -> Stage:
        """Where a size depends on data, it only holds the inputs, and has that `barrier`."""
        inputs = list(self.inputs.values())
        outputs = self._carry_over() if stopped_at is None else []
        reuse = self.request.engine.settings.reuse_memory
        arena = plan_arena(inputs, self.actions, inputs + outputs, reuse)
        return Stage(
            self.start,
            self.graph,
            self.recording,
            self.entries,
            inputs,
            self.actions,
            outputs,
            handed_on=[],
            arena=arena,
            external_bytes=0,
            barrier=stopped_at,
        )

    def _carry_over(self) -> list[Entry]:
        """Outputs first leave the inputs' buffers, so no carry changes what another one reads."""
        buffers = {entry.buffer for entry in self.inputs.values()}
        own = {}
        for name, entry in zip(self.graph.outputs, self._outputs(), strict=True):
            own[name] = entry.like() if entry.buffer in buffers else entry
            if own[name] is not entry:
                self.actions.append(self.builder.copy(entry, own[name], name))
        for output, name in self.request.carry.items():
            check_carry(output, own[output].spec, name, self.inputs[name].spec)
            self.actions.append(self.builder.copy(own[output], self.inputs[name], name))
        return [own[name] for name in self.graph.outputs]


def check_carry(output: str, made: Spec, name: str, taken: Spec) -> None:
    if type(made) is not type(taken) or (isinstance(made, TensorSpec) and made != taken):
        raise FeedError(
            f"output {output!r} is {made}, so it cannot be carried to {name!r}, {taken}"
        )
