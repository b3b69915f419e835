"""A model's file without its weights: small enough to keep, and enough to write the model again."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from onnx import ModelProto, TensorProto, external_data_helper, numpy_helper

from dataflow.loading.files import Parsed
from dataflow.loading.nesting import inner_tensors
from dataflow.loading.tensors import TensorReader
from tensor_map.dtypes import STRING, Array
from tensor_map.memory.paging import Pager

LARGEST_MESSAGE = 2_000_000_000  # bytes, near protobuf's limit
_LEAST_APART = 1 << 10  # bytes; a smaller tensor may be a shape, which loaders want to see
_FEW = 1 << 18  # weights; keeping so few costs less than copying the nodes to leave them out


def outline_of(parsed: Parsed, memory_limit: int, pager: Pager) -> bytes:
    """The main graph's initializers may be missing. Other external data is brought inside."""
    proto, data = parsed.proto, parsed.data
    held = (one for one in proto.graph.initializer if one.name not in parsed.weights)
    inside = (one for one in held if one.data_location != TensorProto.EXTERNAL)
    if sum(math.prod(one.dims) for one in inside) > _FEW or proto.training_info:
        graph = _fields(proto.graph, "initializer", "sparse_initializer")
        proto, data = ModelProto(graph=graph, **_fields(proto, "graph", "training_info")), None
    data = data or bytes(proto.SerializeToString())
    # Every external tensor has this key. Counting it spares most models a walk.
    keys = [entry.key for one in proto.graph.initializer for entry in one.external_data]
    if data.count(b"location") == keys.count("location"):
        return data
    outline = ModelProto.FromString(data)
    tensors = TensorReader(memory_limit, parsed.external, pager)
    for tensor in inner_tensors(outline):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(stored_tensor(tensor.name, tensors.dense(tensor)))
    return bytes(outline.SerializeToString())


def filled_in(outline: bytes, constants: Mapping[str, Array]) -> ModelProto:
    """The whole model, which needs no other file."""
    proto = ModelProto.FromString(outline)
    del proto.graph.initializer[:], proto.graph.sparse_initializer[:]
    for name, value in constants.items():
        proto.graph.initializer.add().CopyFrom(stored_tensor(name, value))
    return proto


def take_weights_out(proto: ModelProto) -> dict[str, bytes]:
    """Makes each large initializer an external file, and returns their contents by location."""
    files: dict[str, bytes] = {}
    for tensor in proto.graph.initializer:
        if len(data := tensor.raw_data) >= _LEAST_APART:
            location = f"weight_{len(files)}"
            files[location] = data
            external_data_helper.set_external_data(tensor, location, 0, len(data))
            tensor.ClearField("raw_data")
    return files


def _fields(message: Any, *left_out: str) -> dict[str, Any]:
    """Protobuf hands over text that is not UTF-8 as bytes, and will not take it back."""
    fields = {field.name: one for field, one in message.ListFields() if field.name not in left_out}
    return {name: str(one) if isinstance(one, bytes) else one for name, one in fields.items()}


def stored_tensor(name: str, value: Array) -> TensorProto:
    if value.dtype != STRING:
        return numpy_helper.from_array(value, name)
    texts = [text.encode("utf-8", "surrogateescape") for text in value.flat]
    return TensorProto(name=name, data_type=TensorProto.STRING, dims=value.shape, string_data=texts)
