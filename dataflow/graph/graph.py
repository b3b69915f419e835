"""A model's nodes, linked to their successors in a DAG and to each other in a chain."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import networkx as nx

from dataflow.graph.shapes import determine_specs
from nodes.node import Node
from nodes.support.subgraphs import Subgraph
from tensor_map.assumptions import Assumptions
from tensor_map.dtypes import Array
from tensor_map.entries import Entry
from tensor_map.errors import ModelError
from tensor_map.specs import Spec, TensorSpec

Value = TypeVar("Value")


class _Lazy(Generic[Value]):
    """`cached_property` without the lock that it has in Python 3.11, which a fork can strand."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: Value = vars(instance).setdefault(self.compute.__name__, self.compute(instance))
        return value


class Graph(Subgraph):
    """Treat it as immutable. Iterating follows the chain from `first` through each node's `next`.

    `specs` holds every value's spec, with symbolic sizes, where a shape pass has run. They are
    true of the inputs that meet `assumptions`.
    """

    def __init__(
        self,
        nodes: Iterable[Node],
        inputs: Mapping[str, Spec],
        outputs: Sequence[str],
        constants: Mapping[str, Array],
        *,
        declared_outputs: Sequence[Spec] = (),
        specs: Mapping[str, Spec] | None = None,
        assumptions: Assumptions | None = None,
    ) -> None:
        self.inputs = dict(inputs)
        self.outputs = tuple(outputs)
        self.constants = dict(constants)
        self.declared_outputs = tuple(declared_outputs)
        self.specs = dict(specs or {})
        self.assumptions = assumptions or Assumptions()
        self.producers: dict[str, Node] = {}
        self.digraph: nx.DiGraph[Node] = nx.DiGraph()
        self.first = self._link([node.copy() for node in nodes])

    def __iter__(self) -> Iterator[Node]:
        node = self.first
        while node is not None:
            yield node
            node = node.next

    def __len__(self) -> int:
        return len(self.digraph)

    def defines(self, name: str) -> bool:
        return name in self.producers or name in self.inputs or name in self.constants

    def determine_output_shapes(self, inputs: Sequence[Spec]) -> list[Spec]:
        specs = determine_specs(self, dict(zip(self.inputs, inputs, strict=True)), self.constants)
        return [specs[name] for name in self.outputs]

    @_Lazy
    def constant_entries(self) -> dict[str, Entry]:
        return {name: Entry(TensorSpec.of(value)) for name, value in self.constants.items()}

    @_Lazy
    def positions(self) -> dict[Node, int]:
        return {node: position for position, node in enumerate(self)}

    @_Lazy
    def last_reads(self) -> dict[str, int]:
        """The position in the chain of each value's last reader; past the end for an output."""
        reads = {name: position for position, node in enumerate(self) for name in node.inputs}
        return reads | dict.fromkeys(self.outputs, len(self))

    def _link(self, nodes: list[Node]) -> Node | None:
        for node in nodes:
            for name in filter(None, node.outputs):
                if self.defines(name):
                    raise ModelError(f"{node} makes {name!r}, which is already defined")
                self.producers[name] = node
        self.digraph.add_nodes_from(nodes)
        edges = list(self._edges(nodes))
        self.digraph.add_edges_from(edges)
        for name in self.outputs:
            if not self.defines(name):
                raise ModelError(f"output {name!r} is never defined")
        following = None
        for node in reversed(self._in_order(nodes, edges)):
            node.successors = tuple(self.digraph.successors(node))
            node.next, following = following, node
        return following

    def _edges(self, nodes: list[Node]) -> Iterator[tuple[Node, Node]]:
        for node in nodes:
            for name in filter(None, node.inputs):
                if name in self.producers:
                    yield self.producers[name], node
                elif not self.defines(name):
                    raise ModelError(f"{node} reads {name!r}, which is never defined")

    def _in_order(self, nodes: list[Node], edges: list[tuple[Node, Node]]) -> list[Node]:
        places = {node: place for place, node in enumerate(nodes)}
        if all(places[source] < places[target] for source, target in edges):
            return nodes
        try:
            return list(nx.lexicographical_topological_sort(self.digraph, places.__getitem__))
        except nx.NetworkXUnfeasible:
            ring = [str(edge[0]) for edge in nx.find_cycle(self.digraph)]
            raise ModelError(f"the graph has a cycle through {', '.join(ring[:5])}") from None
