"""The types and shapes that a model declares for its inputs and outputs."""

from __future__ import annotations

from onnx import TypeProto, ValueInfoProto

from dataflow.interface import NodeArg
from tensor_map.dtypes import dtype_from_code, onnx_name
from tensor_map.errors import ModelError
from tensor_map.sizes.dimensions import symbol
from tensor_map.sizes.specs import (
    MapSpec,
    OptionalSpec,
    SequenceSpec,
    Spec,
    TensorSpec,
    UnknownSpec,
)


def describe(proto: ValueInfoProto) -> NodeArg:
    held = (
        proto.type.optional_type.elem_type if proto.type.HasField("optional_type") else proto.type
    )
    shape: list[int | str | None] = [
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else axis.dim_param or None
        for axis in held.tensor_type.shape.dim
    ]
    return NodeArg(str(proto.name), _type_string(proto.type), shape)


def spec_of_declared(proto: ValueInfoProto) -> Spec:
    try:
        return declared_spec(proto.type)
    except ModelError as error:
        raise ModelError(f"the type of {proto.name!r}: {error}") from error


def declared_spec(proto: TypeProto) -> Spec:
    """Each axis without a fixed size gets a symbol of its own, whatever its name."""
    match proto.WhichOneof("value"):
        case "tensor_type":
            tensor = proto.tensor_type
            if not tensor.elem_type:
                return UnknownSpec()
            dtype = dtype_from_code(tensor.elem_type)
            if not tensor.HasField("shape"):
                return UnknownSpec(dtype)
            sizes = [
                axis.dim_value
                if axis.HasField("dim_value") and axis.dim_value >= 0
                else symbol(
                    _printable(axis.dim_param) or ("batch" if index == 0 else f"axis{index}")
                )
                for index, axis in enumerate(tensor.shape.dim)
            ]
            return TensorSpec(dtype, tuple(sizes))
        case "sequence_type":
            return SequenceSpec(_held(proto.sequence_type.elem_type))
        case "map_type":
            key = dtype_from_code(proto.map_type.key_type)
            return MapSpec(key, _held(proto.map_type.value_type))
        case "optional_type":
            return OptionalSpec(_held(proto.optional_type.elem_type))
    return UnknownSpec()


def _printable(name: str) -> str:
    """A size's name appears bare in errors, so it may hold no control character."""
    return name if isinstance(name, str) and name.isprintable() else repr(name)


def _held(proto: TypeProto) -> Spec:
    spec = declared_spec(proto)
    return UnknownSpec(spec.dtype) if isinstance(spec, TensorSpec) else spec


def _type_string(proto: TypeProto) -> str:
    match proto.WhichOneof("value"):
        case "tensor_type" if proto.tensor_type.elem_type:
            return f"tensor({onnx_name(dtype_from_code(proto.tensor_type.elem_type))})"
        case "sequence_type":
            return f"seq({_type_string(proto.sequence_type.elem_type)})"
        case "map_type":
            key = onnx_name(dtype_from_code(proto.map_type.key_type))
            return f"map({key},{_type_string(proto.map_type.value_type)})"
        case "optional_type":
            return f"optional({_type_string(proto.optional_type.elem_type)})"
    return "undefined"
