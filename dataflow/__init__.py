"""An ONNX runtime for calling a model in a tight loop. Only the names here are public.

Each is imported when it is first used, so that a program pays only for what it needs.
"""

from typing import TYPE_CHECKING

import dataflow.shadowing  # isort: skip
import dataflow.installation  # noqa: F401
from tensor_map.process import uninterrupted as _uninterrupted

if TYPE_CHECKING:
    from dataflow import bert, generation
    from dataflow.execution.bound_step import BoundStep
    from dataflow.execution.growing_step import GrowingStep
    from dataflow.interface import NodeArg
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

_HOMES = {
    "dataflow.execution.bound_step": "BoundStep",
    "dataflow.execution.growing_step": "GrowingStep",
    "dataflow.interface": "NodeArg",
    "dataflow.session": "InferenceSession replace_onnxruntime",
    "dataflow.stand_in.devices": (
        "OrtAllocatorType OrtArenaCfg OrtDevice OrtMemoryInfo OrtMemType "
        "create_and_register_allocator "
    ),
    "dataflow.stand_in.environment": (
        "disable_telemetry_events get_available_providers get_device preload_dlls "
        "set_default_logger_severity set_global_thread_pool_sizes set_seed "
    ),
    "dataflow.stand_in.io_binding": "IOBinding",
    "dataflow.stand_in.options": (
        "ExecutionMode ExecutionOrder GraphOptimizationLevel RunOptions SessionOptions "
    ),
    "dataflow.stand_in.values": "OrtValue",
    "nodes": "Node register",
    "tensor_map.errors": (
        "DataflowError ExecutionError FeedError MemoryLimitError ModelError ShapeError "
    ),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in ("bert", "generation"):
            return _uninterrupted.imported(f"dataflow.{name}")
        for module, names in _HOMES.items():
            if name in names.split():
                is_light = module == "dataflow.session"  # it needs neither onnx nor LLVM
                load = _uninterrupted.imported_here if is_light else _uninterrupted.imported
                return globals().setdefault(name, getattr(load(module), name))
        raise AttributeError(f"module 'dataflow' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})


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
