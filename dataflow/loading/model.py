"""A loaded model: its raw graph, and what the file declares about it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dataflow.failures import reported_as
from dataflow.graph.graph import Graph
from dataflow.interface import Metadata, NodeArg
from dataflow.loading.declarations import describe, spec_of_declared
from dataflow.loading.external import DataFile
from dataflow.loading.files import Parsed, disk_of_source, read_proto
from dataflow.loading.graphs import GraphReader, NameScope
from dataflow.loading.outline import outline_of
from dataflow.loading.schemas import read_opsets
from dataflow.loading.supplied import with_supplied
from dataflow.loading.tensors import TensorReader
from dataflow.sources import Source, SuppliedModel
from tensor_map.dtypes import UINT8, Array
from tensor_map.errors import ModelError
from tensor_map.memory.paging import Pager
from tensor_map.process.collection import collector_paused
from tensor_map.sizes.specs import Spec


@dataclass(frozen=True)
class Model:
    graph: Graph
    inputs: list[NodeArg]
    outputs: list[NodeArg]
    #: The initializers that are also listed as inputs, which a feed may replace.
    overridable: list[NodeArg]
    overridable_specs: dict[str, Spec]
    metadata: Metadata
    #: The bytes of `outline`. They can be many, since the tensors in attributes are among them.
    stored_outline: Array
    #: Of all its tensors, those in attributes and subgraphs included.
    stored_bytes: int
    #: The device that all of it was read from. With None, none of it may be written to a disk.
    disk: int | None
    #: Its external data files, each by the path that led to it.
    data_files: dict[str, DataFile]

    @property
    def outline(self) -> bytes:
        """The file without its weights, from which `outline.filled_in` writes it again."""
        return self.stored_outline.tobytes()


@reported_as(ModelError, "reading the model")
def load_model(source: Source, memory_limit: int) -> Model:
    supplied = source if isinstance(source, SuppliedModel) else SuppliedModel(source)
    with collector_paused(), Pager(disk_of_source(source)) as pager:
        parsed = with_supplied(read_proto(source, pager), supplied)
        return _model_of(parsed, supplied.initializers, memory_limit, pager)


def _model_of(
    parsed: Parsed, supplied: Mapping[str, Array], memory_limit: int, pager: Pager
) -> Model:
    proto = parsed.proto
    if not proto.opset_import:
        raise ModelError("the model imports no opset: it is cut off, or was built without one")
    if not proto.graph.output:
        raise ModelError("the model's graph has no outputs")
    reader = GraphReader(proto.functions, TensorReader(memory_limit, parsed.external, pager))
    scope = NameScope(read_opsets(proto.opset_import))
    body = reader.read_body(proto.graph, scope, parsed.weights, supplied)
    reader.check_all_known()
    overridable = [one for one in proto.graph.input if str(one.name) in body.constants]
    return Model(
        body.close(),
        [describe(one) for one in proto.graph.input if str(one.name) in body.inputs],
        [describe(one) for one in proto.graph.output],
        [describe(one) for one in overridable],
        {str(one.name): spec_of_declared(one) for one in overridable},
        Metadata(
            proto.producer_name,
            proto.graph.name,
            proto.graph.doc_string,
            proto.domain,
            proto.doc_string,
            proto.model_version,
            {entry.key: entry.value for entry in proto.metadata_props},
        ),
        pager.keep(np.frombuffer(outline_of(parsed, memory_limit, pager), UINT8)),
        reader.tensors.nbytes,
        pager.disk,
        parsed.external.data_files,
    )
