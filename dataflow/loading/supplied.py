"""Writes what a caller supplies into the model, so that pickles and saved copies hold it too."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, helper

from dataflow.loading.files import Parsed
from dataflow.loading.nesting import graphs_in
from dataflow.loading.outline import stored_tensor
from dataflow.loading.tensors import as_declared
from dataflow.sources import SuppliedModel
from nodes.registry import canonical_domain
from tensor_map.dtypes import Array, dtype_from_code
from tensor_map.errors import FeedError, ModelError

_PLAIN_TYPES = {
    **dict.fromkeys((AttributeProto.FLOAT, AttributeProto.FLOATS), TensorProto.FLOAT),
    **dict.fromkeys((AttributeProto.INT, AttributeProto.INTS), TensorProto.INT64),
    **dict.fromkeys((AttributeProto.STRING, AttributeProto.STRINGS), TensorProto.STRING),
}


def with_supplied(parsed: Parsed, supplied: SuppliedModel) -> Parsed:
    """All but the main graph's dense initializers, which may be too large for protobuf."""
    has_sizes = supplied.sizes_by_name or supplied.sizes_by_denotation
    if not has_sizes and not supplied.initializers:
        return parsed
    others = set(_constant_names(parsed.proto.graph))
    known = others | {one.name for one in parsed.proto.graph.initializer}
    if unknown := [name for name in supplied.required if name not in known]:
        raise ModelError(f"the model has no initializer {', '.join(map(repr, unknown))}")
    if not has_sizes and not others & supplied.initializers.keys():
        return parsed
    proto = parsed.proto
    if proto is supplied.model:  # the caller's own
        proto = ModelProto()
        proto.CopyFrom(parsed.proto)
    main = proto.graph
    _fix_sizes(main, supplied.sizes_by_name, supplied.sizes_by_denotation)
    for graph in graphs_in(main):
        _replace_constants(graph, supplied.initializers, is_main=graph is main)
    return parsed._replace(proto=proto, data=None)


def _constant_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        is_constant = node.op_type == "Constant" and not canonical_domain(str(node.domain))
        if is_constant and len(node.output) == len(node.attribute) == 1:
            yield node


def _constant_names(main: GraphProto) -> Iterator[str]:
    """All but the main graph's dense initializers."""
    for graph in graphs_in(main):
        yield from (node.output[0] for node in _constant_nodes(graph))
        yield from (one.values.name for one in graph.sparse_initializer)
        if graph is not main:
            yield from (one.name for one in graph.initializer)


def _replace_constants(graph: GraphProto, values: Mapping[str, Array], is_main: bool) -> None:
    def replacement(name: str, code: int, shape: list[int]) -> TensorProto:
        try:
            return stored_tensor(name, as_declared(values[name], dtype_from_code(code), shape))
        except ModelError as error:
            raise ModelError(f"tensor {name!r}: {error}") from error

    for dense in () if is_main else graph.initializer:
        if dense.name in values:
            dense.CopyFrom(replacement(dense.name, dense.data_type, list(dense.dims)))
    for sparse in [one for one in graph.sparse_initializer if one.values.name in values]:
        name, code = sparse.values.name, sparse.values.data_type
        graph.initializer.append(replacement(name, code, list(sparse.dims)))
        graph.sparse_initializer.remove(sparse)
    for node in _constant_nodes(graph):
        if node.output[0] in values:
            tensor = replacement(node.output[0], *_type_and_shape(node.attribute[0]))
            node.attribute[0].CopyFrom(helper.make_attribute("value", tensor))


def _type_and_shape(attribute: AttributeProto) -> tuple[int, list[int]]:
    """Of the value of a Constant."""
    if attribute.type in _PLAIN_TYPES:
        return _PLAIN_TYPES[attribute.type], list(np.shape(helper.get_attribute_value(attribute)))
    if attribute.type == AttributeProto.SPARSE_TENSOR:
        return attribute.sparse_tensor.values.data_type, list(attribute.sparse_tensor.dims)
    return attribute.t.data_type, list(attribute.t.dims)


def _fix_sizes(
    graph: GraphProto, by_name: Mapping[str, int], by_denotation: Mapping[str, int]
) -> None:
    """In the inputs, and wherever an output names the same size. Denotations have no case."""
    denoted = {denotation.lower(): size for denotation, size in by_denotation.items()}
    fixed: dict[str, int] = {}
    for one in graph.input:
        for index, axis in enumerate(one.type.tensor_type.shape.dim):
            wanted = {by_name.get(axis.dim_param), denoted.get(axis.denotation.lower())}
            sizes = {size for size in wanted if size is not None}
            if sizes and axis.HasField("dim_value") and axis.dim_value >= 0:
                sizes.add(axis.dim_value)
            if len(sizes) > 1:
                raise FeedError(
                    f"with the free-dimension overrides, axis {index} of input {one.name!r} "
                    f"would have the sizes {sorted(sizes)}"
                )
            if sizes:
                name = axis.dim_param
                axis.dim_value = fixed[name] = sizes.pop()
    for one in (*graph.output, *graph.value_info):
        for axis in one.type.tensor_type.shape.dim:
            if axis.dim_param and axis.dim_param in fixed:
                axis.dim_value = fixed[axis.dim_param]
