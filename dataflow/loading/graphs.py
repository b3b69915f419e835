"""From GraphProto to `Graph`: nodes, attributes, subgraphs with their captures, and functions."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from dataflow.graph import Graph
from dataflow.loading.declarations import declared_spec
from dataflow.loading.expansion import Expansion, has_body
from dataflow.loading.schemas import NEWEST, read_opsets, same_types, schema_of
from dataflow.loading.tensors import read_sparse_tensor, read_tensor
from nodes import registry
from nodes.generators import Constant
from nodes.node import Node
from nodes.subgraphs import SubgraphNode
from tensor_map.dtypes import FLOAT32, INT64, STRING, Array
from tensor_map.errors import ModelError
from tensor_map.specs import Spec, UnknownSpec, freeze

DEEPEST_NESTING = 32  # of subgraphs and function calls together
MOST_INLINED_NODES = 1_000_000


@dataclass(frozen=True)
class Scope:
    """How names, attribute references and operators resolve where a node stands."""

    opsets: Mapping[str, int]
    rename: Callable[[str], str] = str
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    prefix: str = ""
    depth: int = 0

    def deeper(self, **changes: Any) -> Scope:
        if self.depth >= DEEPEST_NESTING:
            raise ModelError(
                f"subgraphs and functions nest more than {DEEPEST_NESTING} deep, "
                "or a function calls itself"
            )
        return replace(self, depth=self.depth + 1, **changes)


@dataclass
class Body:
    """A graph's parts, before it is known what it captures."""

    nodes: list[Node]
    inputs: dict[str, Spec]
    outputs: list[str]
    constants: dict[str, Array]
    declared_outputs: list[Spec]

    def defined(self) -> set[str]:
        made = (name for node in self.nodes for name in node.outputs)
        return {"", *self.inputs, *self.constants, *made}

    def free_names(self) -> list[str]:
        defined = self.defined()
        read = itertools.chain(*(node.inputs for node in self.nodes), self.outputs)
        return [name for name in read if name not in defined]

    def close(self, captures: Iterable[str] = ()) -> Graph:
        defined = self.defined()
        outer = {f"{name} (outer)" if name in defined else name: UnknownSpec() for name in captures}
        return Graph(
            self.nodes,
            self.inputs | outer,
            self.outputs,
            self.constants,
            declared_outputs=self.declared_outputs,
        )


class GraphReader:
    """Collects unknown operators in `unknown` rather than stopping at the first."""

    def __init__(
        self, functions: Iterable[FunctionProto], folder: Path | None, memory_limit: int
    ) -> None:
        self.functions = {
            (registry.canonical_domain(one.domain), one.name, one.overload): one
            for one in functions
        }
        self.folder = folder
        self.memory_limit = memory_limit
        self.unknown: dict[str, list[str]] = {}
        self.calls = 0
        self.inlined = 0

    def read_body(self, proto: GraphProto, scope: Scope) -> Body:
        where = (self.folder, self.memory_limit)
        constants = {scope.rename(one.name): read_tensor(one, *where) for one in proto.initializer}
        for sparse in proto.sparse_initializer:
            constants[scope.rename(sparse.values.name)] = read_sparse_tensor(sparse, *where)
        inputs = {scope.rename(one.name): declared_spec(one.type) for one in proto.input}
        nodes = list(self.read_nodes(proto.node, scope))
        return Body(
            nodes,
            {name: spec for name, spec in inputs.items() if name not in constants},
            [scope.rename(one.name) for one in proto.output],
            constants,
            [declared_spec(one.type) for one in proto.output],
        )

    def read_nodes(self, protos: Iterable[NodeProto], scope: Scope) -> Iterator[Node]:
        for proto in protos:
            domain, op_type = registry.canonical_domain(proto.domain), proto.op_type
            opset = scope.opsets.get(domain, NEWEST.get(domain, 1))
            function = self.functions.get((domain, op_type, proto.overload))
            node_class = registry.find(domain, op_type, opset)
            if function is not None and (domain or node_class is None):
                yield from self.inline(proto, function, scope)
            elif node_class is not None:
                yield self._read_node(proto, node_class, domain, opset, scope)
            elif has_body(schema_of(domain, op_type, opset)):
                read = functools.partial(_read_schema_body, scope.opsets, self.memory_limit)
                yield Expansion(_resolved(proto, scope), domain, opset, read)
            else:
                label = f"{domain}.{op_type}" if domain else op_type
                self.unknown.setdefault(label, []).append(proto.name)

    def inline(self, call: NodeProto, function: FunctionProto, scope: Scope) -> Iterator[Node]:
        self.calls += 1
        self.inlined += len(function.node) + 1
        if self.inlined > MOST_INLINED_NODES:
            raise ModelError(f"its functions expand to more than {MOST_INLINED_NODES:,} nodes")
        if len(call.input) > len(function.input) or len(call.output) > len(function.output):
            raise ModelError(f"function {function.name!r} is called with too many values")
        prefix = f"{scope.prefix}{call.name or call.op_type}#{self.calls}/"
        given = itertools.chain(map(scope.rename, call.input), itertools.repeat(""))
        names = {"": "", **dict(zip(function.input, given, strict=False))}
        aliases = []
        for formal, actual in zip(function.output, map(scope.rename, call.output), strict=False):
            if actual and names.setdefault(formal, actual) != actual:
                aliases.append(registry.make("Identity", [names[formal]], [actual]))
        inner = scope.deeper(
            opsets={**scope.opsets, **read_opsets(function.opset_import)},
            rename=lambda name: names.get(name, prefix + name),
            attributes={one.name: one for one in function.attribute_proto}
            | dict(_attributes(call, scope)),
            prefix=prefix,
        )
        yield from self.read_nodes(function.node, inner)
        yield from aliases

    def check_all_known(self) -> None:
        if self.unknown:
            listed = [
                f"{label!r} (node {names[0]!r})" if names[0] else repr(label)
                for label, names in sorted(self.unknown.items())
            ]
            raise ModelError(
                f"unsupported operators: {', '.join(listed)}; `dataflow.register` adds your own"
            )

    def _read_node(
        self, proto: NodeProto, node_class: type[Node], domain: str, opset: int, scope: Scope
    ) -> Node:
        values = {name: self._value(one, scope) for name, one in _attributes(proto, scope)}
        bodies = {name: value for name, value in values.items() if isinstance(value, Body)}
        captures = list(dict.fromkeys(n for body in bodies.values() for n in body.free_names()))
        node = node_class(
            proto.op_type,
            [scope.rename(name) for name in proto.input],
            [scope.rename(name) for name in proto.output],
            values | {name: body.close(captures) for name, body in bodies.items()},
            name=proto.name and scope.prefix + str(proto.name),
            domain=domain,
            opset=opset,
        )
        node.same_types = same_types(domain, proto.op_type, opset, len(node.inputs))
        if isinstance(node, Constant) and len(node.outputs) != 1:
            raise ModelError(f"{node} must have one output")
        return node.capturing(captures) if isinstance(node, SubgraphNode) else node

    def _value(self, proto: AttributeProto, scope: Scope) -> Any:
        match proto.type:
            case AttributeProto.FLOAT:
                return proto.f
            case AttributeProto.INT:
                return proto.i
            case AttributeProto.STRING:
                return _text(proto.s)
            case AttributeProto.FLOATS:
                return freeze(np.array(proto.floats, FLOAT32))
            case AttributeProto.INTS:
                return freeze(np.array(proto.ints, INT64))
            case AttributeProto.STRINGS:
                texts = {one: _text(one) for one in set(proto.strings)}
                return freeze(np.fromiter(map(texts.get, proto.strings), STRING))
            case AttributeProto.TENSOR:
                return read_tensor(proto.t, self.folder, self.memory_limit)
            case AttributeProto.SPARSE_TENSOR:
                return read_sparse_tensor(proto.sparse_tensor, self.folder, self.memory_limit)
            case AttributeProto.GRAPH:
                return self.read_body(proto.g, scope.deeper())
            case AttributeProto.TYPE_PROTO:
                return declared_spec(proto.tp)
        raise ModelError(f"attribute {proto.name!r} has a type that no operator takes")


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _attributes(proto: NodeProto, scope: Scope) -> Iterator[tuple[str, AttributeProto]]:
    for attribute in proto.attribute:
        if attribute.name == "consumed_inputs":  # a hint from before opset 6, with no meaning
            continue
        if not attribute.ref_attr_name:
            yield attribute.name, attribute
        elif attribute.ref_attr_name in scope.attributes:
            yield attribute.name, scope.attributes[attribute.ref_attr_name]


def _resolved(proto: NodeProto, scope: Scope) -> NodeProto:
    resolved = NodeProto(
        op_type=proto.op_type,
        domain=proto.domain,
        name=proto.name and scope.prefix + proto.name,
        input=map(scope.rename, proto.input),
        output=map(scope.rename, proto.output),
    )
    for name, attribute in _attributes(proto, scope):
        resolved.attribute.add().CopyFrom(attribute)
        resolved.attribute[-1].name = name
    return resolved


def _read_schema_body(
    opsets: Mapping[str, int], memory_limit: int, call: NodeProto, function: FunctionProto
) -> Graph:
    reader = GraphReader((), None, memory_limit)
    call.output[:] = [name or f"unused{i}" for i, name in enumerate(call.output)]
    del call.output[len(function.output) :]
    nodes = list(reader.inline(call, function, Scope(opsets)))
    reader.check_all_known()
    return Graph(nodes, {name: UnknownSpec() for name in call.input if name}, call.output, {})
