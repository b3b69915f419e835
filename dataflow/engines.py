"""Chooses a session's engine. Only this module knows of both."""

from __future__ import annotations

import functools
import warnings
from dataclasses import replace

from dataflow.execution.numpy_engine import NumpyEngine
from dataflow.planning.engine import Engine
from dataflow.settings import Settings
from dataflow.steady_state import NotSteadyError
from tensor_map.memory.weights import WeightStore
from tensor_map.process.interruptions import reraise_interruption
from tensor_map.process.uninterrupted import imported


def make_engine(settings: Settings, weights: WeightStore | None = None) -> Engine:
    """By default with a new store of weights. Where LLVM cannot load, it is the NumPy engine."""
    engine_class = _native_engine() if settings.engine == "native" else None
    weights = weights or WeightStore(settings.memory_limit)
    if engine_class is None:
        return NumpyEngine(replace(settings, engine="numpy"), weights)
    return engine_class(settings, weights)


@functools.cache  # so that a process is warned once
def _native_engine() -> type[Engine] | None:
    try:
        engine = imported("dataflow.native.engine")
        engine.start()
    except NotSteadyError:
        raise
    except Exception as error:  # a missing or broken llvmlite fails in many ways
        reraise_interruption(error)
        warnings.warn(f"LLVM cannot load ({error}); using the NumPy engine", RuntimeWarning, 5)
        return None
    native: type[Engine] = engine.NativeEngine
    return native
