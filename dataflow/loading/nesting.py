"""The one walk over a model's protobuf: its graphs, nodes and tensors, however deep they lie."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from onnx import GraphProto, ModelProto, NodeProto, TensorProto


def graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph, then its subgraphs. The caller may change each before its own are looked for."""
    yield graph
    yield from _subgraphs_of(graph.node)


def nodes_in(graph: GraphProto) -> Iterator[NodeProto]:
    for one in graphs_in(graph):
        yield from one.node


def tensors_in(model: ModelProto) -> Iterator[TensorProto]:
    """The main graph's initializers, then `inner_tensors`."""
    yield from _initializers_of(model.graph)
    yield from inner_tensors(model)


def inner_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Those that nodes hold, in the main graph and in functions: as attributes, or in subgraphs."""
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        yield from _attribute_tensors(nodes)
        for subgraph in _subgraphs_of(nodes):
            yield from _initializers_of(subgraph)
            yield from _attribute_tensors(subgraph.node)


def _subgraphs_of(nodes: Iterable[NodeProto]) -> Iterator[GraphProto]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def _initializers_of(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)


def _attribute_tensors(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("sparse_tensor"):
                yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
