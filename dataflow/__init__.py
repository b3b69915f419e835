"""An ONNX runtime for calling a model in a tight loop. Only the names here are public."""

from typing import TYPE_CHECKING

import dataflow.installation
import dataflow.shadowing  # noqa: F401
from tensor_map import collection as _collection
from tensor_map import sheltering as _sheltering

with _collection.making_lasting_objects():
    from dataflow.execution.bound_step import BoundStep
    from dataflow.execution.growing_step import GrowingStep
    from dataflow.loading.declarations import NodeArg
    from dataflow.session import InferenceSession, replace_onnxruntime
    from dataflow.stand_in.devices import (
        OrtAllocatorType,
        OrtArenaCfg,
        OrtDevice,
        OrtMemoryInfo,
        OrtMemType,
        create_and_register_allocator,
    )
    from dataflow.stand_in.environment import (
        disable_telemetry_events,
        get_available_providers,
        get_device,
        preload_dlls,
        set_default_logger_severity,
        set_global_thread_pool_sizes,
        set_seed,
    )
    from dataflow.stand_in.io_binding import IOBinding
    from dataflow.stand_in.options import (
        ExecutionMode,
        ExecutionOrder,
        GraphOptimizationLevel,
        RunOptions,
        SessionOptions,
    )
    from dataflow.stand_in.values import OrtValue
    from nodes import Node, register
    from tensor_map.errors import (
        DataflowError,
        ExecutionError,
        FeedError,
        MemoryLimitError,
        ModelError,
        ShapeError,
    )

if TYPE_CHECKING:
    from dataflow import bert, generation
else:

    def __getattr__(name):
        """These two packages are loaded when first used."""
        if name not in ("bert", "generation"):
            raise AttributeError(f"module 'dataflow' has no attribute {name!r}")
        return _sheltering.imported(f"dataflow.{name}")


__version__ = "0.1.0"

__all__ = [
    "BoundStep",
    "DataflowError",
    "ExecutionError",
    "ExecutionMode",
    "ExecutionOrder",
    "FeedError",
    "GraphOptimizationLevel",
    "GrowingStep",
    "IOBinding",
    "InferenceSession",
    "MemoryLimitError",
    "ModelError",
    "Node",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "ShapeError",
    "bert",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "generation",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "register",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_global_thread_pool_sizes",
    "set_seed",
]
