"""What onnxruntime's module says of the machine and of itself."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from tensor_map.errors import FeedError
from tensor_map.process.uninterrupted import imported

CPU = "CPUExecutionProvider"
VERSION = "1.32.0"  # the release that the stand-in is tested beside

_global_threads = 0


def get_available_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def disable_telemetry_events() -> None:
    """There is no telemetry."""


def set_default_logger_severity(severity: int) -> None:
    """Nothing is logged."""


def set_default_logger_callback(callback: object, severity: int = 2) -> None:
    """Nothing is logged, so it is never called."""


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """For later sessions whose `use_per_session_threads` is False."""
    global _global_threads
    _global_threads = max(intra_op_num_threads, 0)


def global_threads() -> int:
    return _global_threads


def has_collective_ops() -> bool:
    return False


def print_debug_info() -> None:
    print(get_build_info(), f"Providers: {CPU}", sep="\n")


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"onnx-dataflow, standing in for onnxruntime {VERSION}"


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """No library needs loading."""


def set_seed(seed: int) -> None:
    """For the random operators that have no seed of their own."""
    imported("nodes.tensor.randomness").set_seed(seed)


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise FeedError(f"the device is {device_type!r}; only 'cpu' is available")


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
