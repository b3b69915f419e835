"""Makes one stage, from its place to where its sizes run out."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from dataflow.graph.fitting import fits
from dataflow.graph.graph import Graph
from dataflow.planning.actions import Action, Operation
from dataflow.planning.arena import plan_arena
from dataflow.planning.boundary import Boundary
from dataflow.planning.inputs import Inputs
from dataflow.planning.own_nodes import Barrier
from dataflow.planning.places import BEGINNING, LOOP_TEST, Numbering, Place, Scope
from dataflow.planning.request import Purpose, Request
from dataflow.planning.scoped_entries import ScopedEntries
from dataflow.planning.stage import Stage
from dataflow.planning.stage_builder import StageBuilder
from dataflow.planning.staged_loops import StagedLoop
from dataflow.steady_state import NotSteadyError
from nodes.control_flow.conditional import If
from nodes.control_flow.loop import Loop
from nodes.node import Node
from nodes.support.evaluation import blame
from tensor_map.errors import DataflowError
from tensor_map.memory.entries import Entry

Origins: TypeAlias = Callable[[Graph], dict[str, Node]]


class Draft:
    """The builder's recording is active while it is used.

    It goes into an If's arm or a Loop's body, and out again, as the present run will.
    """

    def __init__(
        self,
        request: Request,
        numbering: Numbering,
        place: Place,
        builder: StageBuilder,
        origins_in: Origins,
    ) -> None:
        self.request = request
        self.numbering = numbering
        self.builder = builder
        self.inputs = builder.inputs
        self.actions: list[Action] = []
        self.boundary = Boundary(request.engine, self.inputs, self.actions)
        self.stopped_at: Node | None = None
        self._origins_in = origins_in
        self._origins: set[Node] | None = None if place == BEGINNING else set()
        self._begins_in: Node | None = None
        self._barrier_slots: list[int] = []
        if place == BEGINNING:
            place = Place(_needs_fallback(request, self.inputs), (), 0)
        graph = request.graph
        if place.is_fallback and request.fallback_graph:
            graph = request.fallback_graph()
        self.root = ScopedEntries(Scope(graph, place.is_fallback), None, self.inputs, numbering)
        self._output_names = set(graph.outputs)
        self.entries, self.position = self.root, place.position
        for position, attribute in place.path:
            self.entries = self.entries.inside(position, attribute)
            if isinstance(self.entries.scope.owner, Loop):
                self._begins_in = self._loop().node

    def follow(self) -> bool:
        """Plans all that the sizes allow, and says whether that reached the graph's end."""
        try:
            while self._advance():
                pass
        except NotSteadyError:
            raise
        except DataflowError as error:
            raise self._blamed(error) from error.__cause__
        self.builder.recording.cause = None
        return self.entries is self.root and self._is_at_end() and self.stopped_at is None

    def finish(self) -> Stage:
        is_last = self.follow()
        outputs = self._hand_on_outputs() if is_last else []
        moves, releases = ([], []) if is_last else self._hand_on_values()
        self.boundary.connect_inputs()
        taken, results = list(self.inputs.taken.values()), self.boundary.results
        feeds = [
            one for slot, (_, one) in self.inputs.loaded.items() if self.numbering.is_feed(slot)
        ]
        slots = [*self.inputs.taken, *(one.slot for one in results), *outputs, *self._barrier_slots]
        following = self.entries.scope.place(self.position)
        return Stage(
            self.root.graph,
            self.builder.recording,
            {name: entry for name, entry in self.root.items() if isinstance(name, str)},
            taken,
            self.actions,
            results,
            plan_arena((), self.actions, (), self.request.engine.settings.reuse_memory),
            self.boundary.added_bytes + sum(one.tensor.nbytes for one in feeds if one.is_tensor),
            moves,
            releases,
            None if is_last else self.numbering.number_of(following),
            outputs,
            max(slots, default=-1) + 1,
            self.stopped_at,
            self._begins_in,
        )

    def _is_at_end(self) -> bool:
        return self.position == len(self.entries.graph)

    def _loop(self) -> StagedLoop:
        return StagedLoop(self.entries, self.builder, self.actions)

    def _advance(self) -> bool:
        """Goes one step further, and says whether the stage may go on from there."""
        scope = self.entries.scope
        if self.position == LOOP_TEST:
            if self._loop().goes_on():
                self.position = 0
            else:
                self._leave(self._loop().outputs())
            return True
        if not self._is_at_end():
            return self._plan_node(scope.graph.chain[self.position])
        if isinstance(scope.owner, If):
            self._leave(self.entries.outputs())
            return True
        if scope.owner is not None:
            self._loop().end_iteration(self.boundary)
            self.position = LOOP_TEST
        return False

    def _leave(self, outputs: list[Entry]) -> None:
        self.position = self.entries.scope.owner_position + 1
        self.entries = self.entries.leave(outputs)

    def _plan_node(self, node: Node) -> bool:
        if self._brings_other_sizes(node):
            return False
        if self.builder.plan(node, self.entries, self.actions, enters_arms=True):
            self.position += 1
            return True
        given = self.entries.inputs_of(node)
        if isinstance(node, If) and (arm := self.builder.arm_taken(node, given)):
            self.entries, self.position = self.entries.inside(self.position, arm), 0
            return True
        self.stopped_at = node
        if self.builder.waits_for_sizes(node, given):
            return False
        if isinstance(node, Loop) and self.builder.runs_in_stages(node, given):
            self.entries, self.position = self.entries.inside(self.position, "body"), LOOP_TEST
            self._loop().begin(given)
            return False
        slots = [self.entries.slot_of(name) if name else None for name in node.outputs]
        kept = [self._is_kept(self.entries, name) for name in node.outputs]
        self.actions.append(Operation(Barrier(node, slots, kept), given, (None,)))
        self._barrier_slots = [slot for slot in slots if slot is not None]
        self.position += 1
        return False

    def _brings_other_sizes(self, node: Node) -> bool:
        if self._origins is None:  # the first stage has no size that follows the data
            return False
        origins = self._origins_in(self.entries.graph)
        waiting = [name for name in node.inputs if name in origins and name not in self.entries]
        if self._origins and any(origins[name] not in self._origins for name in waiting):
            return True
        self._origins |= {origins[name] for name in node.inputs + node.outputs if name in origins}
        return False

    def _blamed(self, error: DataflowError) -> DataflowError:
        """With the nodes that the stage is inside, outermost first."""
        scope: Scope | None = self.entries.scope
        while scope is not None and scope.owner is not None:
            error, scope = blame(scope.owner, error), scope.outer
        return error

    def _is_kept(self, entries: ScopedEntries, name: object) -> bool:
        """Whether it is an output of the run, and so is made as the caller is to get it."""
        return entries is self.root and name in self._output_names

    def _hand_on_outputs(self) -> list[int]:
        """What an earlier stage made is returned as it is, but only once."""
        root, is_kept = self.root, self.request.purpose is not Purpose.SUBGRAPH
        planned = {name for name in root if name not in root.loaded}
        made_earlier = (self._output_names & root.graph.producers.keys()) - planned
        slots, copied = [], []
        for position, name in enumerate(root.graph.outputs):
            if name in made_earlier:
                made_earlier.remove(name)
                slots.append(root.slot_of(name))
            else:
                slots.append(root.slot_of(("output", position)))
                copied.append((slots[-1], name, root[name]))
        for slot, name, entry in copied:
            self.boundary.add_result(slot, name, entry, is_kept, is_last=True)
        return slots

    def _hand_on_values(self) -> tuple[list[tuple[int, int]], list[int]]:
        """Makes results of the new values that are still needed. Gives the moves and releases."""
        moves, dead = [], set(self.inputs.loaded)
        for entries, name in list(self.entries.needed_from(self.position)):
            slot, entry = entries.slot_of(name), entries[name]
            dead.discard(slot)
            if entries.loaded.get(name) is entry:
                continue
            if slot in self.inputs.taken:  # its old value is read until the stage ends
                moves.append((self.numbering.spare_for(slot), slot))
                slot = moves[-1][0]
            label = name if isinstance(name, str) else name[0]
            self.boundary.add_result(slot, label, entry, self._is_kept(entries, name), False)
        return moves, sorted(slot for slot in dead if not self.numbering.is_feed(slot))


def _needs_fallback(request: Request, inputs: Inputs) -> bool:
    """Takes in every feed, since the graph's assumptions may be about any of them."""
    declared = request.graph.inputs
    specs = [inputs.spec_in(slot, one, is_feed=True) for slot, one in enumerate(declared.values())]
    if request.fallback_graph is None:
        return False
    return not fits(request.graph, specs, lambda name: inputs.truth_in([*declared].index(name)))
