"""`onnxruntime.backend`. Unlike ONNX's own interface, it takes sessions and gives lists."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from onnx.backend import base

from dataflow import backend
from dataflow.session import InferenceSession
from dataflow.stand_in.options import RunOptions, SessionOptions
from tensor_map.errors import FeedError, ModelError

__all__ = [
    "OnnxRuntimeBackend",
    "OnnxRuntimeBackendRep",
    "is_compatible",
    "prepare",
    "run",
    "supports_device",
]

Options = TypeVar("Options", SessionOptions, RunOptions)

_WRITING_FILES = ("optimized_model_filepath", "enable_profiling", "profile_file_prefix")


class OnnxRuntimeBackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **keywords: Any) -> Any:
        names = [one.name for one in self._session.get_inputs()]
        options = _with_keywords(RunOptions(), keywords, refused=("terminate",))
        return self._session.run(None, backend.feeds_by_name(names, inputs), options)


class OnnxRuntimeBackend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return backend.supports_device(device)

    @classmethod
    def is_compatible(cls, model: Any, device: str | None = None, **keywords: Any) -> bool:
        return cls.supports_device(device or "CPU")

    @classmethod
    def prepare(
        cls, model: Any, device: str | None = None, **keywords: Any
    ) -> OnnxRuntimeBackendRep:
        if not cls.is_compatible(model, device):
            raise ModelError(f"device {device!r} is not supported; only CPU is")
        if isinstance(model, OnnxRuntimeBackendRep):
            return model
        if not isinstance(model, InferenceSession):
            options = _with_keywords(SessionOptions(), keywords, refused=_WRITING_FILES)
            model = InferenceSession(model, options)
        return OnnxRuntimeBackendRep(model)

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str | None = None, **keywords: Any) -> Any:
        return cls.prepare(model, device, **keywords).run(inputs, **keywords)


def _with_keywords(
    options: Options, keywords: Mapping[str, Any], refused: Collection[str]
) -> Options:
    """One that names no option is skipped: test runners pass their own."""
    for name, value in keywords.items():
        if name in refused:
            raise FeedError(f"{name} cannot be set through the backend: make a session")
        if name in vars(options) and not name.startswith("_"):
            setattr(options, name, value)
    return options


is_compatible = OnnxRuntimeBackend.is_compatible
prepare = OnnxRuntimeBackend.prepare
run = OnnxRuntimeBackend.run_model
supports_device = OnnxRuntimeBackend.supports_device
