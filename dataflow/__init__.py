"""An ONNX runtime for calling a model in a tight loop. Only the names here are public."""

import dataflow.installation
import dataflow.shadowing

# isort: split
import dataflow.preloading  # noqa: F401
from dataflow import bert
from dataflow.execution.bound_step import BoundStep
from dataflow.loading.declarations import NodeArg
from dataflow.session import InferenceSession
from dataflow.stand_in import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    get_available_providers,
    get_device,
    replace_onnxruntime,
    set_default_logger_severity,
)
from nodes import Node, register
from tensor_map.errors import (
    DataflowError,
    ExecutionError,
    FeedError,
    MemoryLimitError,
    ModelError,
    ShapeError,
)

__version__ = "0.1.0"

__all__ = [
    "BoundStep",
    "DataflowError",
    "ExecutionError",
    "ExecutionMode",
    "FeedError",
    "GraphOptimizationLevel",
    "InferenceSession",
    "MemoryLimitError",
    "ModelError",
    "Node",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "ShapeError",
    "bert",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "register",
    "replace_onnxruntime",
    "set_default_logger_severity",
]
