"""Puts this runtime where `import onnxruntime` finds it."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from dataflow.interface import Metadata, NodeArg
from dataflow.stand_in import devices, environment
from dataflow.stand_in.io_binding import IOBinding
from dataflow.stand_in.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from dataflow.stand_in.type_helper import TypeHelper
from dataflow.stand_in.values import OrtValue, copy_tensors
from tensor_map.errors import DataflowError, ExecutionError, InvalidArgumentError, ModelError
from tensor_map.process.uninterrupted import imported

_ERRORS = {
    **dict.fromkeys(("Fail", "EngineError", "EPFail", "DeviceReset", "NotFound"), DataflowError),
    **dict.fromkeys(("NoSuchFile", "NoModel", "ModelLoaded", "InvalidProtobuf"), ModelError),
    **dict.fromkeys(("InvalidGraph", "NotImplemented"), ModelError),
    **dict.fromkeys(("ModelLoadCanceled", "ModelRequiresCompilation"), ModelError),
    "InvalidArgument": InvalidArgumentError,
    "RuntimeException": ExecutionError,
}
_UNDER_THEIR_OWN_NAMES: tuple[Any, ...] = (
    *(ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions),
    *(IOBinding, NodeArg, OrtValue, copy_tensors),
    *(devices.OrtAllocatorType, devices.OrtArenaCfg, devices.OrtDevice),
    *(devices.OrtMemoryInfo, devices.OrtMemType),
    devices.create_and_register_allocator,
    devices.create_and_register_allocator_v2,
    environment.disable_telemetry_events,
    environment.get_available_providers,
    environment.get_build_info,
    environment.get_device,
    environment.get_version_string,
    environment.has_collective_ops,
    environment.preload_dlls,
    environment.print_debug_info,
    environment.set_default_logger_callback,
    environment.set_default_logger_severity,
    environment.set_global_thread_pool_sizes,
    environment.set_seed,
)
_BACKEND = ("onnxruntime.backend", "onnxruntime.backend.backend", "onnxruntime.backend.backend_rep")


def install(session_class: type) -> None:
    present = sys.modules.get("onnxruntime")
    if _is_stand_in(present):
        return
    if present is not None:
        message = "onnxruntime is already imported; the modules that imported it keep the real one"
        warnings.warn(message, UserWarning, 3)
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]
    shared = {one.__name__: one for one in _UNDER_THEIR_OWN_NAMES} | {
        "InferenceSession": session_class,
        "ModelMetadata": Metadata,
        "SessionIOBinding": IOBinding,
        "get_all_providers": environment.get_available_providers,
        "enable_telemetry_events": environment.disable_telemetry_events,
        "set_default_logger_verbosity": environment.set_default_logger_severity,
    }
    _install("onnxruntime", shared | {"__version__": environment.VERSION})
    _install("onnxruntime.capi", {})
    _install(
        "onnxruntime.capi.onnxruntime_inference_collection", shared | {"Session": session_class}
    )
    _install("onnxruntime.capi.onnxruntime_pybind11_state", shared | _ERRORS)
    _install("onnxruntime.capi._pybind_state", shared | _ERRORS)
    _install("onnxruntime.transformers", {})
    _install("onnxruntime.transformers.io_binding_helper", {"TypeHelper": TypeHelper})
    sys.meta_path.append(_Finder())


def _is_stand_in(module: ModuleType | None) -> bool:
    return getattr(module, "SessionOptions", None) is SessionOptions


def _spec(name: str, loader: Any) -> ModuleSpec:
    """A package with an empty path, so that no part of the real one is found beneath it."""
    spec = ModuleSpec(name, loader, origin=__file__, is_package=True)
    spec.has_location = True  # which gives the module a `__file__`
    return spec


def _install(name: str, members: dict[str, Any]) -> None:
    module = module_from_spec(_spec(name, None))
    vars(module).update(members)
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


class _BackendLoader:
    def create_module(self, spec: ModuleSpec) -> None:
        """The usual kind will do."""

    def exec_module(self, module: ModuleType) -> None:
        backend = imported("dataflow.onnxruntime_backend")
        vars(module).update({name: getattr(backend, name) for name in backend.__all__})


class _Finder:
    """Finds the backend when it is imported, and onnxruntime when `importlib.metadata` is asked.

    For the latter, one that is installed comes first. The standard library's base classes for a
    finder and a loader would double the time that importing takes.
    """

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        return _spec(name, _BackendLoader()) if name in _BACKEND else None

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        if context is not None and context.name == "onnxruntime":
            yield imported("dataflow.stand_in.distribution").StandInDistribution()
