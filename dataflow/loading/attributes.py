"""Attributes, as the plain values that nodes take."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto

from dataflow.loading.declarations import declared_spec
from dataflow.loading.tensors import TensorReader
from tensor_map.dtypes import FLOAT32, INT64, STRING
from tensor_map.errors import ModelError
from tensor_map.sizes.specs import freeze


def attributes_of(
    proto: NodeProto, passed: Mapping[str, AttributeProto]
) -> dict[str, AttributeProto]:
    """`passed` are those of the function call that the node is in, to which it may refer."""
    found: dict[str, AttributeProto] = {}
    for attribute in proto.attribute:
        name = str(attribute.name)
        if name == "consumed_inputs":  # a hint from before opset 6, with no meaning
            continue
        if name in found and found[name] != attribute:
            raise ModelError(f"{proto.op_type} node {proto.name!r} has attribute {name!r} twice")
        if not attribute.ref_attr_name:
            found[name] = attribute
        elif attribute.ref_attr_name in passed:
            found[name] = passed[attribute.ref_attr_name]
    return found


def read_attribute(proto: AttributeProto, tensors: TensorReader) -> Any:
    """Of any type but a graph."""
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
            return tensors.dense(proto.t)
        case AttributeProto.SPARSE_TENSOR:
            return tensors.sparse(proto.sparse_tensor)
        case AttributeProto.TYPE_PROTO:
            return declared_spec(proto.tp)
    raise ModelError("it has a type that no operator takes")


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")
