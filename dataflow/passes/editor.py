"""A graph that passes can change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from dataflow.graph.graph import Arm, Graph
from dataflow.graph.shapes import determine_specs
from dataflow.passes.spec_finder import SpecFinder
from nodes.node import Node
from tensor_map.dtypes import Array
from tensor_map.memory.constant_pool import ConstantPool
from tensor_map.sizes.assumptions import Assumptions
from tensor_map.sizes.specs import Spec, TensorSpec, UnknownSpec, freeze

Kind = TypeVar("Kind", bound=Node)

Pass: TypeAlias = Callable[["Editor"], object]


class Editor:
    """Nodes are replaced, never changed, so the graph that it started from stays as it is."""

    def __init__(
        self, graph: Graph, inputs: Mapping[str, Spec], outputs: Sequence[str], memory_limit: int
    ) -> None:
        self.inputs = dict(inputs)
        self.outputs = tuple(outputs)
        self.constants = {name: one for name, one in graph.constants.items() if name not in inputs}
        self.specs: dict[str, Spec] = {}
        self.memory_limit = memory_limit
        #: What is assumed only where an input chooses that arm of an If.
        self.arms: dict[Arm, Assumptions] = {}
        self.inherited_constants = tuple(graph.constants.values())
        self.pool = ConstantPool()
        self.folded_bytes = 0
        #: What folding has computed: the inputs, which keeps their `id`s good, and the results.
        self.folded: dict[Hashable, tuple[object, list[Any]]] = {}
        self._declared_outputs = graph.declared_outputs if self.outputs == graph.outputs else ()
        self._is_output = frozenset(outputs)
        self._places: dict[Node, tuple[int, ...]] = {}  # sorted, they give the order of the chain
        self._in_order: list[Node] | None = None
        self._by_operator: dict[tuple[type[Node], str], dict[Node, None]] = defaultdict(dict)
        self._maybe_dead: list[Node] = []  # every node that may have no reader is in here
        self._producers: dict[str, Node] = {}
        self._readers: dict[str, dict[Node, None]] = defaultdict(dict)
        for position, node in enumerate(graph.nodes):
            self._add(node, (position,))
        self._names = {*self._producers, *graph.constants, *graph.inputs, *inputs}

    @property
    def nodes(self) -> list[Node]:
        """In order, as they are now: later edits do not show in the list. Do not change it."""
        if self._in_order is None:
            self._in_order = sorted(self._places, key=self._places.__getitem__)
        return self._in_order

    def __contains__(self, node: Node) -> bool:
        return node in self._places

    def each(self, kind: type[Kind], *op_types: str) -> Iterator[Kind]:
        """The nodes of a kind, in order, leaving out those that are removed on the way."""
        found = [
            cast("Kind", node)
            for (cls, op_type), nodes in self._by_operator.items()
            if (not op_types or op_type in op_types) and issubclass(cls, kind)
            for node in nodes
        ]
        return filter(self.__contains__, sorted(found, key=self._places.__getitem__))

    def has(self, operator: str | type[Node]) -> bool:
        """Whether any node has this `op_type`, or is of this class."""
        return any(
            op_type == operator if isinstance(operator, str) else issubclass(cls, operator)
            for (cls, op_type), nodes in self._by_operator.items()
            if nodes
        )

    def place(self, node: Node) -> tuple[int, ...]:
        """A key that sorts nodes into the order of the chain."""
        return self._places[node]

    def producer(self, name: str) -> Node | None:
        return self._producers.get(name)

    def readers(self, name: str) -> list[Node]:
        return list(self._readers.get(name, ()))

    def reader_count(self, name: str) -> int:
        return len(self._readers.get(name, ()))

    def is_output(self, name: str) -> bool:
        return name in self._is_output

    def is_used(self, name: str) -> bool:
        return bool(name) and (bool(self._readers.get(name)) or name in self._is_output)

    def only_reader(self, name: str) -> Node | None:
        """The one node that reads the value, unless the caller of the graph does too."""
        readers = self._readers.get(name, {})
        return next(iter(readers)) if len(readers) == 1 and name not in self._is_output else None

    def tensor(self, name: str) -> TensorSpec | None:
        spec = self.specs.get(name)
        return spec if isinstance(spec, TensorSpec) else None

    def input_specs(self, node: Node) -> list[Spec | None]:
        return [self.specs[name] if name else None for name in node.inputs]

    def output_specs(self, node: Node) -> dict[str, Spec]:
        """What its shape rule says now. They are unknown if the node does not fit its inputs."""
        given = {name: self.specs.get(name, UnknownSpec()) for name in node.inputs if name}
        specs = determine_specs([node], given, {}, lenient=True)
        return {name: specs[name] for name in node.outputs if name in specs}

    def determine_specs(self, *, lenient: bool = True) -> None:
        """With `lenient`, a node that does not fit its inputs gives unknown specs, not an error."""
        self.specs = SpecFinder(self.arms, lenient).find(self.nodes, self.inputs, self.constants)

    def new_name(self, wanted: str) -> str:
        name = wanted
        while name in self._names:
            name = f"{wanted}~{len(self._names)}" if name == wanted else f"{name}'"
        self._names.add(name)
        return name

    def new_value(self, wanted: str, spec: Spec) -> str:
        """A name for a value whose spec the pass knows."""
        name = self.new_name(wanted)
        self.specs[name] = spec
        return name

    def set_constant(self, name: str, value: Array) -> str:
        self.constants[name] = freeze(value)
        self.specs[name] = TensorSpec.of(self.constants[name])
        return name

    def new_constant(self, wanted: str, value: Array) -> str:
        return self.set_constant(self.new_name(wanted), value)

    def remove(self, node: Node) -> None:
        del self._places[node]
        del self._by_operator[type(node), node.op_type][node]
        self._in_order = None
        for name in node.inputs:
            readers = self._readers[name]
            readers.pop(node, None)
            if not readers and name in self._producers:
                self._maybe_dead.append(self._producers[name])
        for name in node.outputs:
            self._producers.pop(name, None)

    def remove_dead_nodes(self) -> None:
        """Remove the nodes on which no output depends. It looks only where edits were made."""
        while self._maybe_dead:
            node = self._maybe_dead.pop()
            if node in self._places and not any(map(self.is_used, node.outputs)):
                self.remove(node)

    def replace(self, old: Sequence[Node], *new: Node, at: Node | None = None) -> None:
        """Put `new` where `at` was, or else the last of `old`. They record what they replace."""
        old = sorted(dict.fromkeys(old), key=self._places.__getitem__)
        place = self._places[at or old[-1]]
        originals = tuple(dict.fromkeys(one for node in old for one in node.originals or (node,)))
        for node in old:
            self.remove(node)
        for index, node in enumerate(new):
            node.originals = node.originals or originals
            self._add(node, (*place, index) if len(new) > 1 else place)

    def redirect(self, old: str, new: str) -> None:
        """Make every node that reads `old` read `new`."""
        for node in self.readers(old):
            self.rewire(node, [new if name == old else name for name in node.inputs])

    def rewire(self, node: Node, inputs: Sequence[str]) -> None:
        place = self._places[node]
        self.remove(node)
        self._add(node.copy(inputs=tuple(inputs)), place)

    def graph(self, assumptions: Assumptions | None = None) -> Graph:
        constants = {name: value for name, value in self.constants.items() if self.is_used(name)}
        alive = (*self.inputs, *constants, *self._producers)
        return Graph(
            self.nodes,
            self.inputs,
            self.outputs,
            constants,
            declared_outputs=self._declared_outputs,
            specs={name: self.specs[name] for name in alive if name in self.specs},
            assumptions=assumptions,
            arms=self.arms,
        )

    def _add(self, node: Node, place: tuple[int, ...]) -> None:
        self._places[node] = place
        self._by_operator[type(node), node.op_type][node] = None
        self._maybe_dead.append(node)
        self._in_order = None
        for name in filter(None, node.inputs):
            self._readers[name][node] = None
        for name in filter(None, node.outputs):
            self._producers[name] = node
