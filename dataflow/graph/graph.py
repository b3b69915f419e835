"""A model's nodes, linked to their successors in a DAG and to each other in a chain."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from dataflow.graph.shapes import determine_specs
from nodes.node import Node
from nodes.support.subgraphs import Subgraph
from tensor_map.dtypes import Array
from tensor_map.errors import ModelError
from tensor_map.memory.entries import Entry
from tensor_map.process.uninterrupted import LazyModule
from tensor_map.sizes.assumptions import Assumptions
from tensor_map.sizes.specs import Spec, TensorSpec

if TYPE_CHECKING:
    import networkx as nx
else:
    nx = LazyModule("networkx")  # whose import takes longer than a small model's whole start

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


class Arm(NamedTuple):
    """One side of each If whose condition is this input of the graph."""

    condition: str
    taken_if: bool


class _Links(NamedTuple):
    chain: list[Node]
    producers: dict[str, Node]


class Graph(Subgraph):
    """Treat it as immutable. Iterating follows the chain from `first` through each node's `next`.

    It is checked at once, and linked when that is first needed: most graphs only feed the passes.

    `specs` holds every value's spec, with symbolic sizes, where a shape pass has run. They are
    true of the inputs that meet `assumptions`, and those of each of the `arms` that they take.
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
        arms: Mapping[Arm, Assumptions] | None = None,
    ) -> None:
        self.inputs = dict(inputs)
        self.outputs = tuple(outputs)
        self.constants = dict(constants)
        self.declared_outputs = tuple(declared_outputs)
        self.specs = dict(specs or {})
        self.assumptions = assumptions or Assumptions()
        self.arms = dict(arms or {})
        given = list(nodes)
        self._makers = self._find_makers(given)
        #: In the chain's order, but not linked: other graphs may share them.
        self.nodes = tuple(self._in_order(given))

    def __iter__(self) -> Iterator[Node]:
        node = self.first
        while node is not None:
            yield node
            node = node.next

    def __len__(self) -> int:
        return len(self.nodes)

    def __getstate__(self) -> dict[str, Any]:
        lazy = [name for name, one in vars(Graph).items() if isinstance(one, _Lazy)]
        return {name: value for name, value in vars(self).copy().items() if name not in lazy}

    @_Lazy
    def digraph(self) -> nx.DiGraph[Node]:
        return _digraph_of(self._links.chain)

    @property
    def chain(self) -> Sequence[Node]:
        """The linked nodes, by position."""
        return self._links.chain

    @property
    def first(self) -> Node | None:
        return next(iter(self._links.chain), None)

    @property
    def producers(self) -> dict[str, Node]:
        return self._links.producers

    def defines(self, name: str) -> bool:
        return name in self._makers or name in self.inputs or name in self.constants

    def determine_output_shapes(self, inputs: Sequence[Spec]) -> list[Spec]:
        given = dict(zip(self.inputs, inputs, strict=True))
        specs = determine_specs(self.nodes, given, self.constants)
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
        reads = {name: position for position, node in enumerate(self.nodes) for name in node.inputs}
        return reads | dict.fromkeys(self.outputs, len(self))

    @_Lazy
    def _links(self) -> _Links:
        chain = [node.copy() for node in self.nodes]
        successors: dict[Node, dict[Node, None]] = {node: {} for node in chain}
        for maker, reader in _edges_of(chain):
            successors[maker][reader] = None
        following = None
        for node in reversed(chain):
            node.successors = tuple(successors[node])
            node.next, following = following, node
        producers = {name: node for node in chain for name in node.outputs if name}
        return _Links(chain, producers)

    def _find_makers(self, nodes: list[Node]) -> dict[str, int]:
        """The position among `nodes` of the one that makes each value."""
        makers: dict[str, int] = {}
        for position, node in enumerate(nodes):
            for name in filter(None, node.outputs):
                if name in makers or name in self.inputs or name in self.constants:
                    raise ModelError(f"{node} makes {name!r}, which is already defined")
                makers[name] = position
        return makers

    def _in_order(self, nodes: list[Node]) -> list[Node]:
        is_in_order = True
        for position, node in enumerate(nodes):
            for name in filter(None, node.inputs):
                if name in self._makers:
                    is_in_order &= self._makers[name] < position
                elif not self.defines(name):
                    raise ModelError(f"{node} reads {name!r}, which is never defined")
        for name in self.outputs:
            if not self.defines(name):
                raise ModelError(f"output {name!r} is never defined")
        return nodes if is_in_order else _sorted(nodes)


def _edges_of(nodes: list[Node]) -> Iterator[tuple[Node, Node]]:
    makers = {name: node for node in nodes for name in node.outputs if name}
    return ((makers[name], node) for node in nodes for name in node.inputs if name in makers)


def _digraph_of(nodes: list[Node]) -> nx.DiGraph[Node]:
    digraph: nx.DiGraph[Node] = nx.DiGraph()
    digraph.add_nodes_from(nodes)
    digraph.add_edges_from(_edges_of(nodes))
    return digraph


def _sorted(nodes: list[Node]) -> list[Node]:
    """Each after those that it reads from, and otherwise as they were."""
    digraph, places = _digraph_of(nodes), {node: place for place, node in enumerate(nodes)}
    try:
        return list(nx.lexicographical_topological_sort(digraph, places.__getitem__))
    except nx.NetworkXUnfeasible:
        ring = [str(edge[0]) for edge in nx.find_cycle(digraph)]
        raise ModelError(f"the graph has a cycle through {', '.join(ring[:5])}") from None
