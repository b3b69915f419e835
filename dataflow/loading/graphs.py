"""From GraphProto to `Graph`: nodes, attributes, subgraphs with their captures, and functions."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from dataflow.graph.graph import Graph
from dataflow.loading.attributes import attributes_of, read_attribute
from dataflow.loading.declarations import spec_of_declared
from dataflow.loading.expansion import Expansion, has_body
from dataflow.loading.schemas import NEWEST, apply_schema, read_opsets, schema_of
from dataflow.loading.tensors import TensorReader
from nodes import registry
from nodes.custom import is_custom
from nodes.node import Node
from nodes.support.subgraphs import SubgraphNode
from tensor_map.dtypes import FLOAT32, Array
from tensor_map.errors import DataflowError, ModelError
from tensor_map.sizes.specs import Spec, UnknownSpec, freeze

DEEPEST_NESTING = 32  # of subgraphs and function calls together
MOST_INLINED_NODES = 1_000_000
_LARGEST_SHARED_ATTRIBUTE = 256  # bytes
_NONE: Mapping[str, Array] = {}
_ONE_PROCESSOR_DOMAIN = "com.microsoft.nchwc"

FunctionKey: TypeAlias = tuple[str, str, str]  # domain, name and overload


@dataclass(frozen=True)
class NameScope:
    """How names, attribute references and operators resolve where a node stands."""

    opsets: Mapping[str, int]
    rename: Callable[[str], str] = str
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    prefix: str = ""
    depth: int = 0

    def deeper(self, **changes: Any) -> NameScope:
        _check_depth(self.depth + 1)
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

    def __init__(self, functions: Iterable[FunctionProto], tensors: TensorReader) -> None:
        self.functions = {_key(one.domain, one.name, one.overload): one for one in functions}
        self.tensors = tensors
        self._examples: dict[Hashable, Node] = {}
        self._sizes: dict[FunctionKey, int] = {}
        self.unknown: dict[str, list[str]] = {}
        self.calls = 0
        self.inlined = 0

    def read_body(
        self,
        proto: GraphProto,
        scope: NameScope,
        raw_data: Mapping[str, Array] = _NONE,
        supplied: Mapping[str, Array] = _NONE,
    ) -> Body:
        """By initializer, `raw_data` is what was read apart, and `supplied` a caller's value."""
        constants = {
            scope.rename(one.name): self.tensors.dense(
                one, raw_data.get(str(one.name)), supplied.get(str(one.name))
            )
            for one in proto.initializer
        }
        for sparse in proto.sparse_initializer:
            constants[scope.rename(sparse.values.name)] = self.tensors.sparse(sparse)
        constants.pop("", None)  # nothing can read it
        _unique((scope.rename(one.name) for one in proto.input), "input")
        inputs = {scope.rename(one.name): spec_of_declared(one) for one in proto.input}
        nodes = list(self.read_nodes(proto.node, scope))
        return Body(
            nodes,
            {name: spec for name, spec in inputs.items() if name not in constants},
            [scope.rename(one.name) for one in proto.output],
            constants,
            [spec_of_declared(one) for one in proto.output],
        )

    def read_nodes(self, protos: Iterable[NodeProto], scope: NameScope) -> Iterator[Node]:
        for proto in protos:
            outputs = tuple(map(scope.rename, proto.output[:]))
            if not any(outputs):
                continue  # nothing can depend on it
            inputs = tuple(map(scope.rename, proto.input[:]))
            name = proto.name and scope.prefix + str(proto.name)
            likeness = _likeness(proto, inputs, outputs, scope)
            if example := self._examples.get(likeness):
                yield example.copy(inputs=inputs, outputs=outputs, name=name)
                continue
            key = domain, op_type, _ = _key(proto.domain, proto.op_type, proto.overload)
            opset = scope.opsets.get(domain, NEWEST.get(domain, 1))
            function = self.functions.get(key)
            node_class = registry.find(domain, op_type, opset)
            if function is not None and (domain or node_class is None):
                yield from self.inline(proto, function, scope)
            elif node_class is not None:
                node = self._read_node(proto, node_class, domain, opset, scope)
                if likeness is not None and node.deterministic and not is_custom(node_class):
                    self._examples[likeness] = node
                yield node
            elif has_body(schema_of(domain, op_type, opset)):
                read = functools.partial(_read_schema_body, scope.opsets, self.tensors.memory_limit)
                expansion = Expansion(_resolved(proto, scope), domain, opset, read)
                apply_schema(expansion)
                yield expansion
            else:
                label = f"{domain}.{op_type}" if domain else op_type
                self.unknown.setdefault(label, []).append(str(proto.name))

    def inline(self, call: NodeProto, function: FunctionProto, scope: NameScope) -> Iterator[Node]:
        self.calls += 1
        self.inlined += len(function.node) + 1
        foreseen = 0 if scope.prefix else self._count_nodes([call], scope.depth)
        if self.inlined + foreseen > MOST_INLINED_NODES:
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
            | attributes_of(call, scope.attributes),
            prefix=prefix,
        )
        yield from self.read_nodes(function.node, inner)
        yield from aliases

    def check_all_known(self) -> None:
        if any(label.startswith(f"{_ONE_PROCESSOR_DOMAIN}.") for label in self.unknown):
            raise ModelError(
                f"the model was optimised for one processor's layout ({_ONE_PROCESSOR_DOMAIN}). "
                "Load the file that it was made from, or save a portable one from that, with "
                "onnxruntime's `graph_optimization_level` at ORT_ENABLE_EXTENDED or lower"
            )
        if self.unknown:
            listed = [
                f"{label!r} (node {names[0]!r})" if names[0] else repr(label)
                for label, names in sorted(self.unknown.items())
            ]
            raise ModelError(
                f"unsupported operators: {', '.join(listed)}; `dataflow.register` adds your own"
            )

    def _read_node(
        self, proto: NodeProto, node_class: type[Node], domain: str, opset: int, scope: NameScope
    ) -> Node:
        attributes = attributes_of(proto, scope.attributes)
        values = {name: self._value(proto, one, scope) for name, one in attributes.items()}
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
        if not is_custom(node_class):  # a user's own class decides for itself
            apply_schema(node)
        return node.capturing(captures) if isinstance(node, SubgraphNode) else node

    def _value(self, node: NodeProto, proto: AttributeProto, scope: NameScope) -> Any:
        if proto.type == AttributeProto.GRAPH:
            return self.read_body(proto.g, scope.deeper())
        try:
            return read_attribute(proto, self.tensors)
        except DataflowError as error:
            label = node.name or next(iter(node.output), "")
            raise type(error)(
                f"{node.op_type} node {label!r}: attribute {proto.name!r}: {error}"
            ) from error

    def _count_nodes(self, protos: Iterable[NodeProto], depth: int) -> int:
        """How many they are with all calls inlined, found without inlining any."""
        _check_depth(depth)
        count = 0
        for proto in protos:
            count += 1
            for attribute in proto.attribute:
                if attribute.type == AttributeProto.GRAPH:
                    count += self._count_nodes(attribute.g.node, depth + 1)
            key = _key(proto.domain, proto.op_type, proto.overload)
            if key in self.functions and key[0]:
                if key not in self._sizes:
                    self._sizes[key] = self._count_nodes(self.functions[key].node, depth + 1)
                count += self._sizes[key]
        return count


def _key(domain: str, name: str, overload: str) -> FunctionKey:
    """Protobuf gives bytes for a name that is not UTF-8."""
    return registry.canonical_domain(str(domain)), str(name), str(overload)


def _likeness(
    proto: NodeProto, inputs: tuple[str, ...], outputs: tuple[str, ...], scope: NameScope
) -> Hashable:
    """Equal for standard nodes that differ only in names, so that the first is read and copied.

    Most nodes of a large graph repeat an earlier one. None for a node that is not worth comparing.
    """
    if scope.prefix or proto.domain or "" in inputs or "" in outputs:
        return None
    attributes = []
    for attribute in proto.attribute[:]:
        if attribute.type == AttributeProto.GRAPH:
            return None
        attributes.append(attribute.SerializeToString())
        if len(attributes[-1]) > _LARGEST_SHARED_ATTRIBUTE:
            return None
    return proto.op_type, len(inputs), len(outputs), *attributes


def _check_depth(depth: int) -> None:
    if depth > DEEPEST_NESTING:
        raise ModelError(
            f"subgraphs and functions nest more than {DEEPEST_NESTING} deep, "
            "or a function calls itself"
        )


def _unique(names: Iterable[str], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1 or not name:
            raise ModelError(f"{what} {name!r} is {'defined twice' if name else 'without a name'}")


def _resolved(proto: NodeProto, scope: NameScope) -> NodeProto:
    resolved = NodeProto(
        op_type=proto.op_type,
        domain=proto.domain,
        name=proto.name and scope.prefix + str(proto.name),
        input=map(scope.rename, proto.input),
        output=map(scope.rename, proto.output),
    )
    for name, attribute in attributes_of(proto, scope.attributes).items():
        resolved.attribute.add().CopyFrom(attribute)
        resolved.attribute[-1].name = name
    return resolved


def _read_schema_body(
    opsets: Mapping[str, int], memory_limit: int, call: NodeProto, function: FunctionProto
) -> Graph:
    reader = GraphReader((), TensorReader(memory_limit))
    del call.output[len(function.output) :]
    nodes = list(reader.inline(call, function, NameScope(opsets)))
    reader.check_all_known()
    inputs = {name: UnknownSpec() for name in call.input if name}
    outputs = [name or "omitted" for name in call.output]  # a body need not make such an output
    return Graph(nodes, inputs, outputs, {"omitted": freeze(np.empty(0, FLOAT32))})
