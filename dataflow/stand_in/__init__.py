"""onnxruntime's surface, for code that was written against it."""

from __future__ import annotations

import enum
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from dataflow.loading.declarations import NodeArg
from dataflow.loading.model import Metadata
from tensor_map.dtypes import onnx_name
from tensor_map.errors import DataflowError, ExecutionError, FeedError, ModelError
from tensor_map.specs import Spec, TensorSpec

CPU = "CPUExecutionProvider"

_VERSION = "1.32.0"  # the release that the stand-in is tested beside
_ERRORS = {
    **dict.fromkeys(("Fail", "EngineError", "EPFail"), DataflowError),
    **dict.fromkeys(("NoSuchFile", "NoModel", "ModelLoaded", "InvalidProtobuf"), ModelError),
    **dict.fromkeys(("InvalidGraph", "NotImplemented"), ModelError),
    "InvalidArgument": FeedError,
    "RuntimeException": ExecutionError,
}


class GraphOptimizationLevel(enum.IntEnum):
    """Every level but the first runs all the passes."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Nodes run one after another in either mode."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """`intra_op_num_threads` and `graph_optimization_level` take effect; the rest are kept."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """A hint that is not needed: every plan is made for the sizes that are fed."""

    def register_custom_ops_library(self, path: str) -> None:
        raise ModelError(f"{path!r} is built for onnxruntime; `dataflow.register` adds operators")


@dataclass
class RunOptions:
    """Accepted by `run`, and without effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def terminate(self) -> bool:
        return False

    @terminate.setter
    def terminate(self, wanted: bool) -> None:
        if wanted:
            warnings.warn("RunOptions.terminate is ignored: runs finish", UserWarning, 2)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


class OnnxruntimeCalls:
    """The methods that a session has only because onnxruntime's has them."""

    _choices: tuple[str | None, int | None, bool, int | None]  # engine, threads, optimize, memory

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        check_providers(providers)

    def get_session_options(self) -> SessionOptions:
        """The options that took effect."""
        _, threads, optimize, _ = self._choices
        options = SessionOptions(intra_op_num_threads=threads or 0)
        if not optimize:
            options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
        return options

    def disable_fallback(self) -> None:
        """There is no other provider to fall back from."""

    enable_fallback = disable_fallback


def get_available_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def disable_telemetry_events() -> None:
    """There is no telemetry."""


def set_default_logger_severity(severity: int) -> None:
    """Nothing is logged."""


def check_providers(providers: Sequence[Any] | None) -> None:
    others = []
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider[0] if isinstance(provider, tuple | list) and provider else provider
        if not isinstance(name, str):
            raise FeedError(f"a provider is a name or (name, options); got {provider!r}")
        if name != CPU:
            others.append(name)
    if others:
        warnings.warn(f"{', '.join(others)} is not available; using {CPU}", UserWarning, 3)


def read_options(
    options: Any, threads: int | None, optimize: bool | None
) -> tuple[int | None, bool]:
    """`threads` and `optimize`, taken from our options or onnxruntime's where they are None."""
    if options is None:
        options = SessionOptions()
    elif not hasattr(options, "graph_optimization_level"):
        raise FeedError(f"sess_options is a {type(options).__name__}; expected SessionOptions")
    for name, instead in (("enable_profiling", "profile"), ("optimized_model_filepath", "show")):
        if getattr(options, name, None):
            warnings.warn(
                f"SessionOptions.{name} is ignored; see session.{instead}", UserWarning, 3
            )
    if threads is None:
        threads = max(options.intra_op_num_threads, 0)
    return threads, bool(int(options.graph_optimization_level) if optimize is None else optimize)


def completed(declared: NodeArg, spec: Spec | None) -> NodeArg:
    """An output for which the file gives no shape has the type and fixed sizes that follow."""
    if declared.shape or not isinstance(spec, TensorSpec):
        return declared
    sizes: list[int | str | None] = [n if isinstance(n, int) else None for n in spec.shape]
    return NodeArg(declared.name, f"tensor({onnx_name(spec.dtype)})", sizes)


def replace_onnxruntime() -> None:
    """From now on, `import onnxruntime` in this process gives this runtime."""
    import dataflow

    present = sys.modules.get("onnxruntime")
    if is_stand_in(present):
        return
    if present is not None:
        message = "onnxruntime is already imported; the modules that imported it keep the real one"
        warnings.warn(message, UserWarning, 2)
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]
    shared = {
        "InferenceSession": dataflow.InferenceSession,
        "NodeArg": NodeArg,
        "ModelMetadata": Metadata,
        **{one.__name__: one for one in (ExecutionMode, GraphOptimizationLevel)},
        **{one.__name__: one for one in (RunOptions, SessionOptions)},
        **{one.__name__: one for one in (get_available_providers, get_device)},
        "get_all_providers": get_available_providers,
        "get_version_string": lambda: _VERSION,
        "disable_telemetry_events": disable_telemetry_events,
        "enable_telemetry_events": disable_telemetry_events,
        "set_default_logger_severity": set_default_logger_severity,
        "set_default_logger_verbosity": set_default_logger_severity,
    }
    _install("onnxruntime", shared | {"__version__": _VERSION})
    _install("onnxruntime.capi", {})
    _install("onnxruntime.capi.onnxruntime_inference_collection", shared)
    _install("onnxruntime.capi.onnxruntime_pybind11_state", shared | _ERRORS)
    _install("onnxruntime.capi._pybind_state", shared | _ERRORS)


def is_stand_in(module: ModuleType | None) -> bool:
    return getattr(module, "SessionOptions", None) is SessionOptions


def _install(name: str, members: dict[str, Any]) -> None:
    """As a package with an empty path, so that no part of the real one is found beneath it."""
    module = module_from_spec(ModuleSpec(name, None, origin=__name__, is_package=True))
    vars(module).update(members)
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")  # the class that onnxruntime uses
    return entries[key]
