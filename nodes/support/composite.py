"""Operators whose meaning is a small graph of other operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from nodes.node import Node
from nodes.registry import make
from nodes.support.evaluation import evaluate, output_specs
from nodes.support.partial_specs import require_shape
from nodes.support.subgraphs import Subgraph, SubgraphNode
from tensor_map.dtypes import FLOAT32, INT64, Array
from tensor_map.errors import DataflowError, ShapeError
from tensor_map.sizes.assumptions import assume_equal
from tensor_map.sizes.dimensions import Shape, UndecidedError
from tensor_map.sizes.specs import Spec, TensorSpec, UnknownSpec, freeze, spec_of

#: What a node of a definition reads: one of the specs that `define` was given, the name that an
#: earlier node returned, a constant (a list is int64), or None for an omitted input.
Operand: TypeAlias = TensorSpec | str | Array | np.generic | list[int] | None

#: Builds a graph from nodes, inputs, output names and constants.
MakeGraph: TypeAlias = Callable[
    [list[Node], dict[str, Spec], list[str], dict[str, Array]], Subgraph
]

_OMITTED = "omitted"  # stands for an output that the model does not ask for


class Definition:
    """The graph that `Composite.define` writes."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[Node] = []
        self.inputs: dict[str, TensorSpec] = {}
        self.constants: dict[str, Array] = {}
        self._prefix = prefix
        self._count = 0

    def add(self, operator: str | type[Node], *operands: Operand, **attributes: Any) -> str:
        """Append a standard operator, or a node of the given class. Returns its output's name."""
        return self.add_several(1, operator, *operands, **attributes)[0]

    def add_several(
        self, count: int, operator: str | type[Node], *operands: Operand, **attributes: Any
    ) -> list[str]:
        """The same for a node with `count` outputs. Attributes that are None are left out."""
        op_type = operator if isinstance(operator, str) else operator.__name__
        inputs = [self.name_of(operand) for operand in operands]
        outputs = [self._new_name(op_type) for _ in range(count)]
        given = {name: value for name, value in attributes.items() if value is not None}
        if isinstance(operator, str):
            self.nodes.append(make(operator, inputs, outputs, **given))
        else:
            self.nodes.append(operator(op_type, inputs, outputs, given))
        return outputs

    def require_shape(self, spec: TensorSpec | None, what: str, shape: Shape) -> None:
        """For sizes that vary, where no node of the definition would notice a mismatch.

        Once the nodes are in the operator's place nothing checks again, so where the sizes cannot
        be assumed equal, this leaves the operator for a plan to expand.
        """
        require_shape(spec, what, shape)
        if spec is not None:
            for size, wanted in zip(spec.shape, shape, strict=True):
                assume_equal(size, wanted)

    def new_input(self, spec: TensorSpec) -> TensorSpec:
        """A copy of `spec` that stands for a new input of the graph."""
        own = TensorSpec(spec.dtype, spec.shape, spec.value, spec.symbols)
        self.inputs[self._new_name("input")] = own
        return own

    def name_of(self, operand: Operand) -> str:
        if operand is None:
            return ""
        if isinstance(operand, str):
            return operand
        if isinstance(operand, TensorSpec):
            return next(name for name, spec in self.inputs.items() if spec is operand)
        name = self._new_name("constant")
        self.constants[name] = freeze(
            np.asarray(operand, INT64 if isinstance(operand, list) else None)
        )
        return name

    def keep_only(self, outputs: Sequence[str]) -> None:
        """Drop the nodes, and the optional outputs, that `outputs` do not depend on."""
        needed = set(outputs)
        kept = []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                optional = [name if name in needed else "" for name in node.outputs[1:]]
                node.outputs = (node.outputs[0], *optional)
                needed.update(filter(None, node.inputs))
                kept.append(node)
        self.nodes = kept[::-1]

    def _new_name(self, word: str) -> str:
        self._count += 1
        return f"{self._prefix}/{word}#{self._count}"


class Composite(SubgraphNode):
    """A subclass writes `define`, and so has a shape rule, steps and kernels: those of its parts.

    The optimiser puts the parts in its place before any other pass. Without the optimiser, the
    planner does.
    """

    accepts_unknown: ClassVar[bool] = False
    is_composite: ClassVar[bool] = True  # so its inputs are the parameters of `define`

    _make_graph: MakeGraph | None = None

    def define(self, graph: Definition, *inputs: Any, **unused: Any) -> Any:
        """Check the inputs, add nodes to `graph`, and return an `Operand` or a tuple of them.

        The parameters after `graph` are the operator's inputs, as specs. Their sizes may be
        symbolic or recorded. `int(size)` suits one that does not vary, such as a weight's; read
        a batch size or a length with a Shape node, or keep it with a 0 in a Reshape.
        """
        raise NotImplementedError(f"{type(self).__name__} has no definition")

    def build_graphs_with(self, make_graph: MakeGraph) -> None:
        """Called once, by the loader: this package does not know how graphs are built."""
        self._make_graph = make_graph

    def determine_output_shape(self, *inputs: TensorSpec | None) -> tuple[Spec, ...]:
        graph = self._graph(*self._definition(inputs))
        return tuple(graph.determine_output_shapes([one for one in inputs if one is not None]))

    def inlined_graph(self, inputs: Sequence[Any]) -> tuple[Subgraph, list[int]] | None:
        try:
            if UnknownSpec in map(type, inputs):
                return None
            output_specs(self, inputs)
            definition, outputs = self._definition(inputs)
        except (DataflowError, UndecidedError):  # left to the shape rule, which names this node
            return None
        for node in definition.nodes:
            node.originals = self.originals or (self,)
        return self._graph(definition, outputs), [i for i, name in enumerate(self.inputs) if name]

    def compute(self, *inputs: Any) -> tuple[Any, ...]:
        specs = [None if value is None else spec_of(value) for value in inputs]
        definition, outputs = self._definition(specs)
        given = [value for value in inputs if value is not None]
        values = dict(zip(definition.inputs, given, strict=True)) | definition.constants
        for node in definition.nodes:
            operands = [values[name] if name else None for name in node.inputs]
            results = evaluate(node, operands, self._memory_limit)
            values.update(zip(node.outputs, results, strict=False))
        return tuple(np.array(values[name]) for name in outputs)

    def _definition(self, inputs: Sequence[Any]) -> tuple[Definition, list[str]]:
        """What `define` writes for these specs, and the name in it of each of our outputs."""
        definition = Definition(next(filter(None, self.outputs)))
        specs = [None if spec is None else definition.new_input(spec) for spec in inputs]
        with np.errstate(all="ignore"):  # it may cast an attribute to a type that it does not fit
            result = self.define(definition, *specs)
        made = result if isinstance(result, tuple) else (result,)
        definition.constants[_OMITTED] = freeze(np.empty(0, FLOAT32))
        outputs = []
        for position, name in enumerate(self.outputs):
            if name and (position >= len(made) or made[position] is None):
                raise ShapeError(f"it does not make output {position} from these inputs")
            outputs.append(definition.name_of(made[position]) if name else _OMITTED)
        definition.keep_only(outputs)
        for node in definition.nodes:
            if isinstance(node, Composite):
                node._make_graph = self._make_graph
        return definition, outputs

    def _graph(self, definition: Definition, outputs: list[str]) -> Subgraph:
        assert self._make_graph is not None
        inputs: dict[str, Spec] = {name: UnknownSpec() for name in definition.inputs}
        return self._make_graph(definition.nodes, inputs, outputs, definition.constants)
