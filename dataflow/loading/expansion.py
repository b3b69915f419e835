"""Operators that the standard defines as functions of others, expanded from their schemas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from onnx import FunctionProto, NodeProto, TypeProto, defs, helper

from dataflow.graph.graph import Graph
from dataflow.loading.schemas import schema_of
from nodes.support.evaluation import output_specs
from nodes.support.subgraphs import Subgraph, SubgraphNode
from tensor_map.dtypes import dtype_code
from tensor_map.errors import DataflowError, ModelError, ShapeError
from tensor_map.sizes.dimensions import is_number
from tensor_map.sizes.specs import SequenceSpec, Spec, TensorSpec, UnknownSpec, spec_of

ReadBody: TypeAlias = Callable[[NodeProto, FunctionProto], Graph]
Types: TypeAlias = tuple[bytes, ...]  # serialised TypeProtos, one for each input

_MOST_BODIES = 32  # kept for each node


def has_body(schema: defs.OpSchema | None) -> bool:
    return schema is not None and any(_versions(schema))


class Expansion(SubgraphNode):
    """A body may depend on the inputs' types and shapes, so it is read once they are known."""

    def __init__(self, proto: NodeProto, domain: str, opset: int, read_body: ReadBody) -> None:
        super().__init__(
            proto.op_type, proto.input, proto.output, name=proto.name, domain=domain, opset=opset
        )
        self._check_call(proto)
        call = NodeProto()
        call.CopyFrom(proto)
        call.input[:] = [name and f"input{i}" for i, name in enumerate(self.inputs)]
        call.output[:] = [name and f"output{i}" for i, name in enumerate(self.outputs)]
        self._call = call.SerializeToString()
        self._read_body = read_body
        self._functions: dict[Types, bytes] = {}
        self._bodies: dict[bytes, Graph] = {}

    def inlined_graph(self, inputs: Sequence[Any]) -> tuple[Subgraph, list[int]] | None:
        try:
            output_specs(self, inputs)
        except DataflowError:  # left to the shape rule, whose errors name this node
            return None
        if not self._is_ready(inputs):
            return None
        return self._body(inputs), [i for i, name in enumerate(self.inputs) if name]

    def determine_output_shape(self, *inputs: Spec | None) -> tuple[Spec, ...]:
        if not self._is_ready(inputs):
            return (UnknownSpec(),) * len(self.outputs)
        given = [spec for spec in inputs if spec is not None]
        return tuple(self._body(inputs).determine_output_shapes(given))

    def compute(self, *inputs: Any) -> tuple[Any, ...]:
        pairs = list(zip(self.inputs, inputs, strict=True))
        body = self._body([spec_of(value) if name else None for name, value in pairs])
        return tuple(self.runner(body)([value for name, value in pairs if name]))

    @property
    def _schema(self) -> Any:
        return schema_of(self.domain, self.op_type, self.opset)

    def _check_call(self, proto: NodeProto) -> None:
        schema = self._schema
        for attribute in proto.attribute:
            declared = schema.attributes.get(attribute.name)
            if declared is None or attribute.type != int(declared.type):
                problem = "has the wrong type" if declared else "is not one that this operator has"
                raise ModelError(f"{self}: attribute {attribute.name!r} {problem}")
        given = {attribute.name for attribute in proto.attribute}
        for name, declared in schema.attributes.items():
            if declared.required and name not in given:
                raise ModelError(f"{self}: attribute {name!r} is required")
        for position, formal in enumerate(schema.inputs):
            if formal.option == formal.option.Single and not any(self.inputs[position:][:1]):
                raise ModelError(f"{self}: input {position} ({formal.name}) is required")
        if len(self.inputs) > schema.max_input or len(self.outputs) > schema.max_output:
            raise ModelError(f"{self}: it has more inputs or outputs than this operator has")

    def _is_ready(self, inputs: Sequence[Spec | None]) -> bool:
        """Whether enough is known of the inputs to find the body, or that there is none."""
        if UnknownSpec in map(type, inputs):
            return False
        tensors = [spec for spec in inputs if isinstance(spec, TensorSpec)]
        return all(spec.is_concrete for spec in tensors) or bool(self._function_for(inputs))

    def _body(self, inputs: Sequence[Spec | None]) -> Graph:
        data = self._function_for(inputs)
        if not data:
            raise ShapeError("the standard does not define it for these inputs and attributes")
        if (body := self._bodies.get(data)) is None:
            function = FunctionProto.FromString(data)
            for name, attribute in self._schema.attributes.items():
                if attribute.default_value.type:
                    function.attribute_proto.add().CopyFrom(attribute.default_value)
                    function.attribute_proto[-1].name = name
            body = self._read_body(NodeProto.FromString(self._call), function)
            _remember(self._bodies, data, body)
        return body

    def _function_for(self, inputs: Sequence[Spec | None]) -> bytes:
        """Sizes are told only where the standard needs them, so that one body serves them all."""
        return self._function(inputs, sized=False) or self._function(inputs, sized=True)

    def _function(self, inputs: Sequence[Spec | None], sized: bool) -> bytes:
        types = tuple(_type_of(spec, sized).SerializeToString() for spec in inputs)
        if (data := self._functions.get(types)) is None:
            plain, by_context = _versions(self._schema)
            versions = by_context or plain
            version = max((one for one in versions if one <= self.opset), default=min(versions))
            if by_context:
                build = self._schema.get_context_dependent_function_with_opset_version
                data = build(version, self._call, list(types))
            else:
                data = self._schema.get_function_with_opset_version(version)
            data = data if FunctionProto.FromString(data).node else b""
            _remember(self._functions, types, data)
        return data


def _remember(cache: dict[Any, Any], key: Any, value: Any) -> None:
    if len(cache) >= _MOST_BODIES:
        cache.clear()
    cache[key] = value


def _versions(schema: Any) -> tuple[list[int], list[int]]:
    return schema.function_opset_versions, schema.context_dependent_function_opset_versions


def _type_of(spec: Spec | None, sized: bool) -> TypeProto:
    if isinstance(spec, SequenceSpec):
        return helper.make_sequence_type_proto(_type_of(spec.element, sized))
    if isinstance(spec, TensorSpec):
        sizes = [size if sized and is_number(size) else None for size in spec.shape]
        return helper.make_tensor_type_proto(dtype_code(spec.dtype), sizes)
    if isinstance(spec, UnknownSpec) and spec.dtype is not None:
        return helper.make_tensor_type_proto(dtype_code(spec.dtype), None)
    return TypeProto()
