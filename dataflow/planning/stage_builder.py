"""Follows a chain with known sizes, giving each value an entry and each step an action."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dataflow.graph.graph import Graph
from dataflow.graph.shapes import with_values
from dataflow.planning.actions import Action, Operation
from dataflow.planning.control_flow import plan_in_place
from dataflow.planning.engine import Engine
from dataflow.planning.inputs import Inputs
from dataflow.planning.scoped_entries import Entries
from nodes.control_flow.conditional import If
from nodes.control_flow.loop import Loop
from nodes.custom import is_custom
from nodes.node import Node
from nodes.support.evaluation import are_empty, as_shown_to, check_size, is_wanted, output_specs
from nodes.support.subgraphs import Subgraph, SubgraphNode
from nodes.tensor.views import Copy, View
from tensor_map.dtypes import STRING
from tensor_map.memory.entries import Entry, Home
from tensor_map.sizes.dimensions import Expression, depends_on_data
from tensor_map.sizes.recording import Recording
from tensor_map.sizes.specs import Spec, TensorSpec, is_plannable


class StageBuilder:
    """With `compiles_ahead`, it also has the kernels compiled that only other sizes will need."""

    def __init__(
        self, engine: Engine, inputs: Inputs, recording: Recording, compiles_ahead: bool
    ) -> None:
        self.engine = engine
        self.inputs = inputs
        self.recording = recording
        self.compiles_ahead = compiles_ahead

    def plan(
        self, node: Node, entries: Entries, actions: list[Action], enters_arms: bool = False
    ) -> bool:
        """Adds the node to `entries` and `actions`, and says whether its sizes allowed that.

        A caller that `enters_arms` is left each If whose condition would have to be read.
        """
        inputs = entries.inputs_of(node)
        symbolic_specs = [entries.graph.specs.get(name) for name in node.outputs]
        self.recording.cause = node
        outputs = self._visit(node, inputs, symbolic_specs, actions)
        if outputs is None and not (enters_arms and isinstance(node, If)):
            outputs = self._visit_reading_inputs(node, inputs, symbolic_specs, actions)
        if outputs is None:
            return False
        for name, entry in zip(node.outputs, outputs, strict=False):
            if name and entry is not None:
                entries[name] = entry
        return True

    def follow_whole(
        self, graph: Subgraph, inputs: Sequence[Entry], actions: list[Action]
    ) -> list[Entry] | None:
        """A subgraph's outputs; None if some size in it depends on data."""
        assert isinstance(graph, Graph)
        entries = Entries(graph, dict(zip(graph.inputs, inputs, strict=True)))
        cause = self.recording.cause
        is_planned = all(self.plan(node, entries, actions) for node in graph)
        self.recording.cause = cause
        return entries.outputs() if is_planned else None

    def operation(
        self, node: Node, inputs: Sequence[Entry | None], outputs: Sequence[Entry | None]
    ) -> Operation:
        operation = Operation(node, inputs, outputs)
        self.engine.lower(operation)
        return operation

    def copy(self, source: Entry, target: Entry, name: str) -> Operation:
        return self.operation(Copy("Copy", [name], [name]), [source], [target])

    def arm_taken(self, node: If, inputs: Sequence[Any]) -> str | None:
        """Its attribute, if the condition is known or can be read."""
        condition = inputs[0]
        if condition.value is None and self.inputs.can_read(condition):
            condition = self.inputs.with_elements(condition)
        if condition.value is None:
            return None
        return "then_branch" if condition.value.item() else "else_branch"

    def runs_in_stages(self, node: Node, inputs: Sequence[Any]) -> bool:
        """Whether stages can go through its subgraphs, where those cannot be planned in place."""
        if not self.engine.settings.optimize or not isinstance(node, If | Loop):
            return False
        if isinstance(node, If):
            return bool(inputs[0].is_tensor)
        carried = node.parts(inputs)[2]
        scanned = output_specs(node, [one and one.spec for one in inputs])[len(carried) :]
        dtypes = [getattr(spec, "dtype", None) for spec in scanned]
        are_numbers = all(dtype is not None and dtype != STRING for dtype in dtypes)
        return are_numbers and all(entry.is_tensor for entry in carried)

    def waits_for_sizes(self, node: Node, inputs: Sequence[Any]) -> bool:
        """Whether a node that it cannot plan might be, by a stage that begins there."""
        wanted = self._may_hold_sizes(node, inputs)
        return not all(self.inputs.can_read(inputs[position]) for position in wanted)

    def _may_hold_sizes(self, node: Node, inputs: Sequence[Entry | None]) -> list[int]:
        """The positions of the unknown inputs whose elements the node's shape rule may want."""
        count = len(inputs)
        if isinstance(node, If):
            count = 1
        elif isinstance(node, Loop):
            count = 2 if node.has_scan_outputs else 0
        elif is_custom(type(node)) or type(node).compute is not Node.compute:
            count = 0
        return [
            position
            for position, entry in enumerate(inputs[:count])
            if entry is not None
            and entry.home is Home.ARENA
            and (position or count == 1 or not entry.has_recorded_sizes)
            and self.inputs.could_read(entry)
        ]

    def _visit_reading_inputs(
        self, node: Node, inputs: list[Any], symbolic_specs: list[Any], actions: list[Action]
    ) -> Sequence[Entry | None] | None:
        """The first input is read last, since it is usually the data and not its sizes."""
        wanted = self._may_hold_sizes(node, inputs)
        attempts = [wanted[1:], wanted] if wanted[:1] == [0] else [wanted]
        for positions in filter(None, attempts):
            if not all(self.inputs.can_read(inputs[position]) for position in positions):
                return None
            known = list(inputs)
            for position in positions:
                known[position] = self.inputs.with_elements(inputs[position])
            outputs = self._visit(node, known, symbolic_specs, actions, folds=False)
            if outputs is not None:
                return outputs
        return None

    def _visit(
        self,
        node: Node,
        inputs: list[Entry | None],
        symbolic_specs: list[Any],
        actions: list[Action],
        folds: bool = True,
    ) -> Sequence[Entry | None] | None:
        if isinstance(node, SubgraphNode):
            in_place = plan_in_place(self, node, inputs, actions)
            if in_place is not None:
                return in_place
        given = as_shown_to(node, [None if entry is None else entry.spec for entry in inputs])
        specs: Sequence[Any] = output_specs(node, given)
        if not all(map(is_plannable, specs)) or self.runs_in_stages(node, inputs):
            return None
        symbolic_specs = symbolic_specs + [None] * (len(specs) - len(symbolic_specs))
        grows = bool(symbolic_specs) and _follows_input_sizes(symbolic_specs[0])
        if folds and not grows and _are_known(given):
            specs = with_values(node, given, specs)
        if _are_known(specs):
            return list(map(Entry, specs, symbolic_specs))
        starts = node.view_starts(*given)
        if starts is not None and inputs[0] is not None:
            if self.compiles_ahead and grows and not isinstance(node, View):
                self._compile_ahead(node, inputs, specs)
            return list(map(inputs[0].view, specs, starts, symbolic_specs))
        outputs: list[Entry | None] = []
        for position, spec in enumerate(specs):
            if is_wanted(node, position):
                check_size(node, spec, self.engine.settings.memory_limit)
                outputs.append(Entry(spec, symbolic_specs[position]).like())
            else:
                outputs.append(None)
        if not are_empty(node, specs):
            actions.append(self.operation(node, inputs, outputs))
        return outputs

    def _compile_ahead(self, node: Node, inputs: list[Entry | None], specs: Sequence[Any]) -> None:
        """The node is a view at these sizes, and a step at others. Lowering it compiles that."""
        self.operation(node, inputs, [Entry(spec) for spec in specs])


def _are_known(specs: Sequence[Spec | None]) -> bool:
    for spec in specs:
        if spec is None:
            continue
        if type(spec) is not TensorSpec or (spec.value is None and spec.symbols is None):
            return False
    return True


def _follows_input_sizes(symbolic_spec: Spec | None) -> bool:
    """Such a value is never folded, or longer inputs would need kernels that shorter ones skip."""
    return isinstance(symbolic_spec, TensorSpec) and any(
        type(size) is Expression and not depends_on_data(size) for size in symbolic_spec.shape
    )
