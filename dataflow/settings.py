"""The choices that a session is made with."""

from __future__ import annotations

import functools
import importlib
import math
import numbers
import os
import sys
import warnings
from dataclasses import dataclass, field

from tensor_map.errors import FeedError
from tensor_map.memory import process_memory
from tensor_map.weights import WeightStore

ENGINES = ("native", "numpy")


@dataclass(frozen=True)
class Settings:
    engine: str
    threads: int
    optimize: bool
    memory_limit: int
    weights: WeightStore = field(compare=False)
    #: False gives every value bytes of its own, so that all can be read after a run.
    reuse_memory: bool = True


def choose_settings(
    engine: str | None, threads: int | None, optimize: bool, memory_limit: int | None
) -> Settings:
    engine = engine or os.environ.get("DATAFLOW_ENGINE") or ENGINES[0]
    if engine not in ENGINES:
        raise FeedError(f"the engine is {engine!r}; expected 'native' or 'numpy'")
    threads = _whole_number("threads", threads or 0) or usable_cores()
    limit = (
        process_memory() if memory_limit is None else _whole_number("memory_limit", memory_limit)
    )
    if engine == "native" and not _native_engine_loads():
        engine = "numpy"
    return Settings(engine, threads, bool(optimize), min(limit, sys.maxsize), WeightStore(limit))


def _whole_number(name: str, number: float) -> int:
    if not (isinstance(number, numbers.Real) and 0 <= number < math.inf and number % 1 == 0):
        raise FeedError(f"{name} is {number!r}; expected a whole number, not below zero")
    return int(number)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache  # so that a process is warned once
def _native_engine_loads() -> bool:
    try:
        from dataflow.native.jit import compiler

        compiler.start()
    except Exception as error:  # a broken llvmlite fails in many ways
        warnings.warn(f"LLVM cannot load ({error}); using the NumPy engine", RuntimeWarning, 4)
        return False
    # Now, because a child that is forked while a thread's first run imports it would hang.
    importlib.import_module("dataflow.native.engine")
    return True
