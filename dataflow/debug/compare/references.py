"""The values that `compare` checks against. Each reference runs the model without passes."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx

from dataflow.engines import make_engine
from dataflow.execution.executor import Executor
from dataflow.execution.variants import make_executor
from dataflow.loading.model import Model
from dataflow.loading.outline import LARGEST_MESSAGE, filled_in, take_weights_out
from tensor_map.errors import DataflowError
from tensor_map.interruptions import reraise_interruption


def numpy_values(
    model: Model, ours: Executor, feeds: Mapping[str, Any], names: Sequence[str]
) -> dict[str, Any]:
    engine = make_engine(replace(ours.request.engine.settings, engine="numpy", optimize=False))
    inputs = {name: (model.graph.inputs | model.overridable_specs)[name] for name in feeds}
    results = make_executor(model.graph, inputs, names, engine).run(list(feeds.values()))
    return dict(zip(names, results, strict=True))


def onnxruntime_values(
    model: Model, feeds: Mapping[str, Any], names: Sequence[str]
) -> dict[str, Any]:
    """Leaves out the names that only exist inside the model's functions."""
    onnxruntime = _import_onnxruntime()
    proto = filled_in(model.outline, model.graph.constants)
    del proto.graph.value_info[:]  # hints, which may be stale
    declared = {output.name for output in proto.graph.output}
    made = {name for node in proto.graph.node for name in node.output}
    names = [name for name in names if name in made or name in declared]
    proto.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in declared)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    # All goes through memory, since the model may be one that must not reach a disk.
    files = take_weights_out(proto) if model.stored_bytes > LARGEST_MESSAGE else {}
    try:
        if files:
            options.add_external_initializers_from_files_in_memory(
                list(files), list(files.values()), list(map(len, files.values()))
            )
        data = proto.SerializeToString()
        session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
        results = session.run(names, {n: one for n, one in feeds.items() if one is not None})
    except Exception as error:  # its errors share no base class
        reraise_interruption(error)
        reason = " ".join(str(error).split())
        raise DataflowError(f"onnxruntime cannot run this model: {reason}") from error
    return dict(zip(names, results, strict=True))


def _import_onnxruntime() -> Any:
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
