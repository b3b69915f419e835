"""Follows a chain with concrete sizes, giving each value an entry and each step an action."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from dataflow.graph.graph import Graph
from dataflow.graph.shapes import with_values
from dataflow.planning.stage import Action, Branch, Operation
from dataflow.settings import Settings
from nodes.control_flow.conditional import If, check_condition
from nodes.node import Node, Step
from nodes.support.evaluation import are_empty, check_size, is_wanted, output_specs
from nodes.support.subgraphs import Subgraph, SubgraphNode
from nodes.tensor.views import Copy, View
from tensor_map.dimensions import Expression, depends_on_data
from tensor_map.entries import Entry
from tensor_map.errors import DataflowError
from tensor_map.specs import Spec, TensorSpec, is_plannable

Entries: TypeAlias = dict[str, Entry]
Lower: TypeAlias = Callable[[Operation, int, Settings], None]


class Refusal(Node):
    """Stands for the arm of an If that cannot run on these shapes."""

    def __init__(self, owner: Node, error: DataflowError) -> None:
        super().__init__("Refusal", (), ())
        self.originals = owner.originals or (owner,)
        self.kind, self.message = type(error), str(error)

    def bind(self) -> Step:
        def step() -> None:
            raise self.kind(self.message)

        return step


class StageBuilder:
    def __init__(self, settings: Settings, depth: int, warms_up: bool = False) -> None:
        self.warms_up = warms_up
        self.settings = settings
        self.depth = depth
        self.lower: Lower | None = None
        if settings.engine == "native":
            from dataflow.native.engine import lower

            self.lower = lower

    def follow(
        self, graph: Graph, node: Node | None, entries: Entries, actions: list[Action]
    ) -> Node | None:
        """Add to `entries` and `actions` from `node` on. Returns the barrier, if it meets one."""
        while node is not None:
            inputs = [look_up(graph, entries, name) if name else None for name in node.inputs]
            symbolic_spec = [graph.specs.get(name) for name in node.outputs]
            outputs = None
            if isinstance(node, SubgraphNode):
                outputs = self._inline(node, inputs, actions)
            if outputs is None:
                outputs = self._visit(node, inputs, symbolic_spec, actions)
            if outputs is None:
                return node
            for name, entry in zip(node.outputs, outputs, strict=False):
                if name and entry is not None:
                    entries[name] = entry
            node = node.next
        return None

    def operation(
        self, node: Node, inputs: Sequence[Entry | None], outputs: Sequence[Entry | None]
    ) -> Operation:
        operation = Operation(node, inputs, outputs)
        if self.lower is not None:
            self.lower(operation, self.depth, self.settings)
        return operation

    def copy(self, source: Entry, target: Entry, name: str) -> Operation:
        return self.operation(Copy("Copy", [name], [name]), [source], [target])

    def like(self, entry: Entry) -> Entry:
        """A new place for such a value."""
        spec = entry.spec.without_value() if isinstance(entry.spec, TensorSpec) else entry.spec
        return Entry(spec, self.depth, entry.symbolic_spec)

    def _visit(
        self,
        node: Node,
        inputs: list[Entry | None],
        symbolic_spec: list[Any],
        actions: list[Action],
    ) -> list[Entry | None] | None:
        given = [None if entry is None else entry.spec for entry in inputs]
        specs: Sequence[Any] = output_specs(node, given)
        if not all(map(is_plannable, specs)):
            return None
        symbolic_spec += [None] * (len(specs) - len(symbolic_spec))
        if _are_known(given) and not (symbolic_spec and _follows_input_sizes(symbolic_spec[0])):
            specs = with_values(node, given, specs)
        if _are_known(specs):
            return [
                Entry(spec, symbolic_spec=wide)
                for spec, wide in zip(specs, symbolic_spec, strict=False)
            ]
        starts = node.view_starts(*given)
        if starts is not None and inputs[0] is not None:
            if (
                self.warms_up
                and not isinstance(node, View)
                and _follows_input_sizes(symbolic_spec[0])
            ):
                self.operation(node, inputs, [*map(Entry, specs)])  # other sizes need its kernel
            return list(map(inputs[0].view, specs, starts, symbolic_spec))
        outputs: list[Entry | None] = []
        for position, spec in enumerate(specs):
            if is_wanted(node, position):
                check_size(node, spec, self.settings.memory_limit)
                unknown = spec.without_value() if isinstance(spec, TensorSpec) else spec
                outputs.append(Entry(unknown, self.depth, symbolic_spec[position]))
            else:
                outputs.append(None)
        if not are_empty(node, specs):
            actions.append(self.operation(node, inputs, outputs))
        return outputs

    def _inline(
        self, node: SubgraphNode, inputs: list[Any], actions: list[Action]
    ) -> list[Any] | None:
        inlined = node.inlined_graph([None if entry is None else entry.spec for entry in inputs])
        if inlined is not None:
            inner: list[Action] = []
            outputs = self._follow_whole(inlined[0], [inputs[i] for i in inlined[1]], inner)
            actions += [] if outputs is None else inner
            return outputs
        return self._branch(node, inputs, actions) if isinstance(node, If) else None

    def _follow_whole(
        self, graph: Subgraph, inputs: Sequence[Entry], actions: list[Action]
    ) -> list[Entry] | None:
        assert isinstance(graph, Graph)
        entries = dict(zip(graph.inputs, inputs, strict=True))
        if self.follow(graph, graph.first, entries, actions) is not None:
            return None
        return [look_up(graph, entries, name) for name in graph.outputs]

    def _branch(self, node: If, inputs: list[Entry], actions: list[Action]) -> list[Entry] | None:
        condition, *captures = inputs
        if not isinstance(condition.spec, TensorSpec):
            return None
        check_condition(condition.spec)
        arms: tuple[list[Action], list[Action]] = ([], [])
        results: list[tuple[list[Action], list[Entry]]] = []
        for graph, arm in zip((node.then_branch, node.else_branch), arms, strict=True):
            try:
                made = self._follow_whole(graph, captures, arm)
            except DataflowError as error:
                arm[:] = [self.operation(Refusal(node, error), (), (None,))]
                continue
            if made is None:
                return None
            results.append((arm, made))
        if len({tuple(entry.spec for entry in made) for _, made in results}) != 1:
            return None
        outputs = [self.like(entry) for entry in results[0][1]]
        for arm, made in results:
            arm += map(self.copy, made, outputs, [name or "unused" for name in node.outputs])
        actions.append(Branch(node, condition, arms))
        return outputs


def look_up(graph: Graph, entries: Entries, name: str) -> Entry:
    entry = entries.get(name)
    return graph.constant_entries[name] if entry is None else entry


def _are_known(specs: Sequence[Spec | None]) -> bool:
    for spec in specs:
        if spec is not None and (type(spec) is not TensorSpec or spec.value is None):
            return False
    return True


def _follows_input_sizes(symbolic_spec: Spec | None) -> bool:
    """Such a value is never folded, or longer inputs would need kernels that shorter ones skip."""
    return isinstance(symbolic_spec, TensorSpec) and any(
        type(size) is Expression and not depends_on_data(size) for size in symbolic_spec.shape
    )
