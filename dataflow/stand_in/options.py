"""onnxruntime's options, and what they mean here."""

from __future__ import annotations

import enum
import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, fields
from typing import Any

from dataflow.loading.files import Source, SuppliedModel
from dataflow.stand_in.values import OrtValue
from nodes.control_flow.stopping import stopped_by
from tensor_map.dtypes import Array
from tensor_map.errors import ExecutionError, FeedError, ModelError
from tensor_map.interruptions import reraise_interruption, suppress_own

_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"
_SHRINKING_ENTRY = "memory.enable_memory_arena_shrinkage"
_IDLE_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")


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


class ExecutionOrder(enum.IntEnum):
    """Nodes run in the same order for each."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(kw_only=True)
class SessionOptions:
    """Threads, the optimisation level, profiling and added data take effect. The rest is kept."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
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
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _initializers: dict[str, Array] = field(default_factory=dict, repr=False, compare=False)
    _files: dict[str, memoryview] = field(default_factory=dict, repr=False, compare=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(SessionOptions()) | state)  # an older pickle has fewer fields

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """In place of the model's initializer of that name. Each session copies it."""
        if not hasattr(value, "numpy"):
            raise FeedError(f"initializer {name!r} is a {type(value).__name__}; expected OrtValue")
        self._initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        _check_counts(names=names, values=values)
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """The contents of external data files, by the locations that the model gives."""
        _check_counts(names=names, buffers=buffers, lengths=lengths)
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            contents = memoryview(buffer).cast("B")
            if not 0 <= length <= len(contents):
                raise FeedError(f"{name!r} has {len(contents)} bytes, not {length}")
            self._files[name] = contents[:length]

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """A hint that is not needed: every plan is made for the sizes that are fed."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Not needed either."""

    def has_providers(self) -> bool:
        return False

    def register_custom_ops_library(self, path: str) -> None:
        raise ModelError(f"{path!r} is built for onnxruntime; `dataflow.register` adds operators")


@dataclass(kw_only=True)
class RunOptions:
    """`terminate` refuses new runs and stops loops. The rest is without effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def plain_options(options: Any) -> dict[str, Any]:
    """A copy of the settings in our options or onnxruntime's, as values of builtin types."""
    if options is None:
        return {}
    if not hasattr(options, "graph_optimization_level"):
        raise FeedError(f"sess_options is a {type(options).__name__}; expected SessionOptions")
    if getattr(options, "optimized_model_filepath", None):
        message = "SessionOptions.optimized_model_filepath is ignored; see session.show"
        warnings.warn(message, UserWarning, 3)
    plain: dict[str, Any] = {"_entries": dict(getattr(options, "_entries", {}))}
    for one in fields(SessionOptions):
        if not one.name.startswith("_"):
            value: Any = getattr(options, one.name, one.default)
            plain[one.name] = int(value) if isinstance(one.default, enum.Enum) else value
    return plain


def options_from(plain: Mapping[str, Any]) -> SessionOptions:
    options = SessionOptions(**plain)
    options._entries = dict(options._entries)
    for one in fields(SessionOptions):
        if isinstance(one.default, enum.Enum):
            with suppress(ValueError):  # a number that has no name stays a number
                setattr(options, one.name, type(one.default)(getattr(options, one.name)))
    return options


def with_supplied_data(source: Source, options: Any) -> Source:
    """The model, with the initializers and files that the options hold for it."""
    initializers, files = getattr(options, "_initializers", {}), getattr(options, "_files", {})
    folder = None
    with suppress_own(AttributeError, RuntimeError):
        folder = options.get_session_config_entry(_FOLDER_ENTRY)
    if isinstance(source, SuppliedModel) or not (initializers or files or folder):
        return source
    return SuppliedModel(source, initializers, files, folder or None)


def check_keywords(keywords: Mapping[str, Any]) -> None:
    """onnxruntime takes any keyword in silence. Here one may be a slip for `threads`."""
    if unknown := [name for name in keywords if name not in _IDLE_KEYWORDS]:
        warnings.warn(f"InferenceSession ignores {', '.join(unknown)}", UserWarning, 3)


def stopping_for(run_options: Any) -> AbstractContextManager[None]:
    if not hasattr(run_options, "terminate"):
        return nullcontext()
    if run_options.terminate:
        raise ExecutionError("the run was not started, because its terminate flag is set")
    return stopped_by(lambda: bool(run_options.terminate))


def asks_to_shrink(run_options: Any) -> bool:
    """The entry lists devices, as in "cpu:0;gpu:0"."""
    if isinstance(run_options, RunOptions):
        return "cpu" in run_options._entries.get(_SHRINKING_ENTRY, "")
    try:
        return "cpu" in run_options.get_run_config_entry(_SHRINKING_ENTRY)
    except (AttributeError, RuntimeError) as error:  # onnxruntime's own options, without the entry
        reraise_interruption(error)
        return False


def _check_counts(**lists: Sequence[Any]) -> None:
    if len(set(map(len, lists.values()))) > 1:
        counts = ", ".join(f"{len(items)} {name}" for name, items in lists.items())
        raise FeedError(f"expected lists of one length; got {counts}")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")  # the class that onnxruntime uses
    return entries[key]
