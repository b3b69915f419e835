"""What a session makes of its options. One that changes results or files is honoured or refused."""

from __future__ import annotations

import copy
import enum
import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any

from dataflow.sources import Source, SuppliedModel
from dataflow.stand_in.environment import global_threads
from dataflow.stand_in.options import SessionOptions
from tensor_map.errors import FeedError, ModelError
from tensor_map.process.uninterrupted import imported

_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"
_IDLE_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_OWN_FORMAT = "only ONNX files are written, not onnxruntime's own formats"
#: By entry: the values that ask for nothing, and why any other is refused.
_REFUSED_ENTRIES = {
    "session.set_denormal_as_zero": (("0",), "subnormal numbers are always computed exactly"),
    "session.disable_cpu_ep_fallback": (("0",), "every node runs on the CPU"),
    "session.gqa_value_layout": (("BNSH",), "caches have the layout that the model declares"),
    "session.collect_node_memory_stats_to_file": ((), "`session.profile` has such figures"),
    "session.save_model_format": (("ONNX",), _OWN_FORMAT),
    "session.compile_only": (("0",), _OWN_FORMAT),
    "ep.context_enable": (("0",), _OWN_FORMAT),
}
_SET_BY_MODELS = (
    *("intra_op_num_threads", "inter_op_num_threads", "execution_mode"),
    *("graph_optimization_level", "enable_profiling"),
)
#: These hold arrays and buffers, whose contents a session copies into its model.
_DATA_FIELDS = ("_initializers", "_required", "_files")


def checked_options(options: Any) -> SessionOptions:
    if options is None:
        return SessionOptions()
    if not isinstance(options, SessionOptions):
        if hasattr(options, "add_initializer"):
            raise FeedError(
                "sess_options is onnxruntime's own, which does not tell what was added to it: "
                "make it with `dataflow.SessionOptions()`"
            )
        raise FeedError(f"sess_options is a {type(options).__name__}; expected SessionOptions")
    for key, (idle_values, reason) in _REFUSED_ENTRIES.items():
        if (value := options._entries.get(key)) and value not in idle_values:
            raise FeedError(f"the entry {key} cannot be {value!r}: {reason}. Leave it out")
    is_ort = os.fspath(options.optimized_model_filepath or "").lower().endswith(".ort")
    if is_ort and not options._entries.get("session.save_model_format"):
        raise FeedError(f"optimized_model_filepath ends in .ort: {_OWN_FORMAT}")
    check_not_cancelled(options)
    return options


def check_not_cancelled(options: SessionOptions) -> None:
    if options._is_load_cancelled:
        raise ModelError("loading was cancelled, by set_load_cancellation_flag")


def check_keywords(keywords: Mapping[str, Any]) -> None:
    """onnxruntime takes any keyword in silence. Here one may be a slip for `threads`."""
    if unknown := [name for name in keywords if name not in _IDLE_KEYWORDS]:
        warnings.warn(f"InferenceSession ignores {', '.join(unknown)}", UserWarning, 3)


def plain_options(options: SessionOptions) -> dict[str, Any]:
    """A copy of the settings, as values of builtin types."""
    plain = {}
    for one in fields(SessionOptions):
        if one.name not in _DATA_FIELDS:
            value = getattr(options, one.name)
            plain[one.name] = int(value) if isinstance(one.default, enum.Enum) else copy.copy(value)
    return plain


def options_from(plain: Mapping[str, Any]) -> SessionOptions:
    options = SessionOptions(**{name: copy.copy(value) for name, value in plain.items()})
    for one in fields(SessionOptions):
        if isinstance(one.default, enum.Enum):
            with suppress(ValueError):  # a number that has no name stays a number
                setattr(options, one.name, type(one.default)(getattr(options, one.name)))
    return options


def models_carry_options() -> bool:
    return os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") == "1"


def options_in_model(metadata: Mapping[str, str]) -> dict[str, int]:
    """The settings that a model may carry. As in onnxruntime, only the environment lets it."""
    if not models_carry_options() or "ort_config" not in metadata:
        return {}
    try:
        given = imported("json").loads(metadata["ort_config"]).get("session_options", {})
        return {name: int(given[name]) for name in _SET_BY_MODELS if name in given}
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise ModelError(f"the model's ort_config cannot be read: {error}") from error


def threads_in(options: SessionOptions) -> int:
    """0 stands for the default."""
    own = max(options.intra_op_num_threads, 0)
    return own if options.use_per_session_threads else global_threads() or own


def with_supplied_data(source: Source, options: SessionOptions) -> SuppliedModel:
    """The model, with all that the options hold for it."""
    if isinstance(source, SuppliedModel):
        return source
    return SuppliedModel(
        source,
        options._initializers,
        options._files,
        options._entries.get(_FOLDER_ENTRY),
        options._required,
        options._sizes_by_name,
        options._sizes_by_denotation,
    )
