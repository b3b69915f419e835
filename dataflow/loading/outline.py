"""A model's file without its weights: small enough to keep, and enough to write the model again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from dataflow.loading.tensors import read_tensor
from tensor_map.dtypes import STRING, Array


def outline_of(proto: ModelProto, folder: Path | None, memory_limit: int) -> bytes:
    """All but the main graph's initializers. External data that is left is brought inside."""
    graph = GraphProto(**_fields(proto.graph, "initializer", "sparse_initializer", "value_info"))
    outline = ModelProto(graph=graph, **_fields(proto, "graph", "training_info"))
    data: bytes = outline.SerializeToString()
    if b"location" not in data:  # the key of every external tensor; this spares most models a walk
        return data
    for nodes in (outline.graph.node, *(function.node for function in outline.functions)):
        for tensor in _tensors(nodes):
            if tensor.data_location == TensorProto.EXTERNAL:
                tensor.CopyFrom(_stored(tensor.name, read_tensor(tensor, folder, memory_limit)))
    return bytes(outline.SerializeToString())


def filled_in(outline: bytes, constants: Mapping[str, Array]) -> ModelProto:
    """The whole model, which needs no other file."""
    proto = ModelProto.FromString(outline)
    for name, value in constants.items():
        proto.graph.initializer.add().CopyFrom(_stored(name, value))
    return proto


def _fields(message: Any, *left_out: str) -> dict[str, Any]:
    return {field.name: one for field, one in message.ListFields() if field.name not in left_out}


def _tensors(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for attribute in (one for node in nodes for one in node.attribute):
        yield from (attribute.t, *attribute.g.initializer)
        for sparse in (attribute.sparse_tensor, *attribute.g.sparse_initializer):
            yield from (sparse.values, sparse.indices)
        yield from _tensors(attribute.g.node)


def _stored(name: str, value: Array) -> TensorProto:
    if value.dtype != STRING:
        return numpy_helper.from_array(value, name)
    texts = [text.encode("utf-8", "surrogateescape") for text in value.flat]
    return TensorProto(name=name, data_type=TensorProto.STRING, dims=value.shape, string_data=texts)
