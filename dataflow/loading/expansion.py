"""Operators that the standard defines as functions of others, expanded from their schemas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from onnx import FunctionProto, NodeProto, TypeProto, defs, helper

from dataflow.graph import Graph
from dataflow.loading.schemas import schema_of
from nodes.subgraphs import Subgraph, SubgraphNode
from tensor_map.dtypes import dtype_code
from tensor_map.errors import ModelError
from tensor_map.specs import SequenceSpec, Spec, TensorSpec, UnknownSpec, spec_of

ReadBody: TypeAlias = Callable[[NodeProto, FunctionProto], Graph]


def has_body(schema: defs.OpSchema | None) -> bool:
    return schema is not None and any(_versions(schema))


class Expansion(SubgraphNode):
    """A body may depend on the inputs' types and ranks, so it is read once they are known."""

    def __init__(self, proto: NodeProto, domain: str, opset: int, read_body: ReadBody) -> None:
        super().__init__(
            proto.op_type, proto.input, proto.output, name=proto.name, domain=domain, opset=opset
        )
        call = NodeProto()
        call.CopyFrom(proto)
        call.input[:] = [name and f"input{i}" for i, name in enumerate(self.inputs)]
        call.output[:] = [f"output{i}" if name else "" for i, name in enumerate(self.outputs)]
        self._call = call.SerializeToString()
        self._read_body = read_body
        self._bodies: dict[tuple[bytes, ...], Graph] = {}

    def stand_in(self, inputs: Sequence[Any]) -> tuple[Subgraph, list[int]] | None:
        if UnknownSpec in map(type, inputs):
            return None
        return self._body(inputs), [i for i, name in enumerate(self.inputs) if name]

    def determine_output_shape(self, *inputs: Spec | None) -> tuple[Spec, ...]:
        if UnknownSpec in map(type, inputs):
            return (UnknownSpec(),) * len(self.outputs)
        given = [spec for spec in inputs if spec is not None]
        return tuple(self._body(inputs).determine_output_shapes(given))

    def compute(self, *inputs: Any) -> tuple[Any, ...]:
        pairs = list(zip(self.inputs, inputs, strict=True))
        body = self._body([spec_of(value) if name else None for name, value in pairs])
        return tuple(self.runner(body)([value for name, value in pairs if name]))

    def _body(self, inputs: Sequence[Spec | None]) -> Graph:
        types = tuple(_type_of(spec).SerializeToString() for spec in inputs)
        if types not in self._bodies:
            self._bodies[types] = self._read_body(
                NodeProto.FromString(self._call), self._function(types)
            )
        return self._bodies[types]

    def _function(self, types: Sequence[bytes]) -> FunctionProto:
        schema: Any = schema_of(self.domain, self.op_type, self.opset)
        plain, by_context = _versions(schema)
        versions = by_context or plain
        version = max((one for one in versions if one <= self.opset), default=min(versions))
        if by_context:
            build = schema.get_context_dependent_function_with_opset_version
            data = build(version, self._call, list(types))
        else:
            data = schema.get_function_with_opset_version(version)
        function = FunctionProto.FromString(data)
        if not function.node:
            raise ModelError("the standard defines no body for these inputs and attributes")
        for name, attribute in schema.attributes.items():
            if attribute.default_value.type:
                function.attribute_proto.add().CopyFrom(attribute.default_value)
                function.attribute_proto[-1].name = name
        return function


def _versions(schema: Any) -> tuple[list[int], list[int]]:
    return schema.function_opset_versions, schema.context_dependent_function_opset_versions


def _type_of(spec: Spec | None) -> TypeProto:
    if isinstance(spec, SequenceSpec):
        return helper.make_sequence_type_proto(_type_of(spec.element))
    if isinstance(spec, TensorSpec):
        return helper.make_tensor_type_proto(dtype_code(spec.dtype), [None] * spec.rank)
    if isinstance(spec, UnknownSpec) and spec.dtype is not None:
        return helper.make_tensor_type_proto(dtype_code(spec.dtype), None)
    return TypeProto()
