"""onnxruntime's options. `reading_options.py` says what a session makes of them."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from dataflow.pickles import options_state
from dataflow.stand_in.values import OrtValue
from tensor_map.dtypes import Array
from tensor_map.errors import ExecutionError, FeedError, ModelError
from tensor_map.process.stopping import alert_runs, stopped_by

_SHRINKING_ENTRY = "memory.enable_memory_arena_shrinkage"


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
    """Those that only tune onnxruntime or its logging are kept, and have no effect."""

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
    _sizes_by_name: dict[str, int] = field(default_factory=dict, repr=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, repr=False)
    _is_load_cancelled: bool = field(default=False, repr=False)
    #: The names among `_initializers` that the model must have.
    _required: list[str] = field(default_factory=list, repr=False, compare=False)
    _initializers: dict[str, Array] = field(default_factory=dict, repr=False, compare=False)
    _files: dict[str, memoryview] = field(default_factory=dict, repr=False, compare=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(options_state(SessionOptions(), state))

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """In place of any initializer or Constant of that name. Each session copies it."""
        if not hasattr(value, "numpy"):
            raise FeedError(f"initializer {name!r} is a {type(value).__name__}; expected OrtValue")
        self._initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        _check_counts(names=names, values=values)
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)
            self._required.append(name)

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
        self._entries[key] = _checked_entry(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = _checked_size(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation] = _checked_size(denotation, size)

    def set_load_cancellation_flag(self, value: bool) -> None:
        """A load that is under way on another thread stops once it has read the model."""
        self._is_load_cancelled = value

    def has_providers(self) -> bool:
        return False

    def register_custom_ops_library(self, path: str) -> None:
        raise ModelError(f"{path!r} is built for onnxruntime; `dataflow.register` adds operators")


@dataclass(kw_only=True)
class RunOptions:
    """`terminate` and the entry that shrinks the arena take effect. The rest is kept."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(options_state(RunOptions(), state))

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "terminate" and value:
            alert_runs()

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = _checked_entry(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def stopping_for(run_options: RunOptions) -> AbstractContextManager[None]:
    if run_options.terminate:
        raise ExecutionError("the run was not started, because its terminate flag is set")
    return stopped_by(lambda: bool(run_options.terminate))


def asks_to_shrink(run_options: RunOptions) -> bool:
    """The entry lists devices, as in "cpu:0;gpu:0"."""
    return "cpu" in run_options._entries.get(_SHRINKING_ENTRY, "")


def check_run_options(run_options: Any) -> None:
    """onnxruntime's own do not tell whether they hold an adapter, which changes the weights."""
    if not isinstance(run_options, RunOptions):
        kind = f"{type(run_options).__module__}.{type(run_options).__name__}"
        raise FeedError(f"run_options is a {kind}: make it with `dataflow.RunOptions()`")


def _check_counts(**lists: Sequence[Any]) -> None:
    if len(set(map(len, lists.values()))) > 1:
        counts = ", ".join(f"{len(items)} {name}" for name, items in lists.items())
        raise FeedError(f"expected lists of one length; got {counts}")


def _checked_size(name: str, size: int) -> int:
    if not (name and isinstance(name, str) and isinstance(size, numbers.Integral)):
        raise FeedError(f"an override is a name and a whole number; got {name!r} and {size!r}")
    return int(size)


def _checked_entry(key: str, value: str) -> str:
    if not (isinstance(key, str) and isinstance(value, str)):
        raise FeedError(f"an entry's key and value are both text; got {key!r} and {value!r}")
    return value


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")  # the class that onnxruntime uses
    return entries[key]
