"""The values that `compare` checks against. Each reference runs the model without passes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from dataflow.engines import make_engine
from dataflow.execution.executor import Executor
from dataflow.execution.simplifier import make_executor
from dataflow.graph.graph import Graph
from dataflow.loading.model import Model
from dataflow.loading.outline import LARGEST_MESSAGE, filled_in, take_weights_out
from tensor_map.dtypes import Array, dtype_code
from tensor_map.errors import DataflowError
from tensor_map.process.interruptions import reraise_interruption
from tensor_map.process.plain_thread import sheltered
from tensor_map.sizes.specs import spec_of

_FED = " (as fed)"


def numpy_values(
    model: Model,
    ours: Executor,
    feeds: Mapping[str, Any],
    names: Sequence[str],
    fed: Mapping[str, Array],
) -> dict[str, Any]:
    """Nodes read the values that are `fed` in place of those that other nodes make."""
    engine = make_engine(replace(ours.request.engine.settings, engine="numpy", optimize=False))
    graph = model.graph
    inputs = {name: (graph.inputs | model.overridable_specs)[name] for name in feeds}
    if fed:
        stand_ins = {name + _FED: spec_of(value) for name, value in fed.items()}
        nodes = [node.copy(inputs=tuple(_reading(node.inputs, fed))) for node in graph.nodes]
        graph = Graph(nodes, graph.inputs | stand_ins, graph.outputs, graph.constants)
        inputs |= stand_ins
    results = make_executor(graph, inputs, names, engine).run([*feeds.values(), *fed.values()])
    return dict(zip(names, results, strict=True))


def onnxruntime_values(
    model: Model, feeds: Mapping[str, Any], names: Sequence[str], fed: Mapping[str, Array]
) -> dict[str, Any]:
    """As `numpy_values`, but without the names that only exist inside the model's functions."""
    onnxruntime = import_onnxruntime()
    proto = filled_in(model.outline, model.graph.constants)
    del proto.graph.value_info[:]  # hints, which may be stale
    declared = {output.name for output in proto.graph.output}
    made = {name for node in proto.graph.node for name in node.output}
    names = [name for name in names if name in made or name in declared]
    proto.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in declared)
    given = {name: value for name, value in feeds.items() if value is not None}
    for name, value in fed.items():
        code = dtype_code(value.dtype)
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name + _FED, code, value.shape))
        given[name + _FED] = np.require(value, requirements="C")
    for node in proto.graph.node if fed else ():
        node.input[:] = _reading(node.input, fed)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = open_onnxruntime(model, options, proto)
    with _blaming_onnxruntime():
        return dict(zip(names, session.run(names, given), strict=True))


def open_onnxruntime(model: Model, options: Any, proto: onnx.ModelProto | None = None) -> Any:
    """Its session for the model, or for `proto`, which is the model with some changes."""
    onnxruntime = import_onnxruntime()
    proto = filled_in(model.outline, model.graph.constants) if proto is None else proto
    options.log_severity_level = 4
    # All goes through memory, since the model may be one that must not reach a disk.
    files = take_weights_out(proto) if model.stored_bytes > LARGEST_MESSAGE else {}
    with _blaming_onnxruntime():
        if files:
            options.add_external_initializers_from_files_in_memory(
                list(files), list(files.values()), list(map(len, files.values()))
            )
        data = proto.SerializeToString()
        session = sheltered(onnxruntime.InferenceSession)(data, options, ["CPUExecutionProvider"])
    session.weight_files = files  # which it may go on reading
    return session


def _reading(inputs: Iterable[str], fed: Mapping[str, Array]) -> list[str]:
    return [name + _FED if name in fed else name for name in inputs]


@contextmanager
def _blaming_onnxruntime() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its errors share no base class
        reraise_interruption(error)
        reason = " ".join(str(error).split())
        raise DataflowError(f"onnxruntime cannot run this model: {reason}") from error


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        raise DataflowError(
            "onnxruntime is not installed: pip install 'onnx-dataflow[compare]'"
        ) from None
    if hasattr(onnxruntime.InferenceSession, "compare"):  # so it is our own class
        raise DataflowError("after replace_onnxruntime() there is no onnxruntime to compare with")
    return onnxruntime
