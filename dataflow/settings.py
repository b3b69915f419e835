"""The choices that a session is made with."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass

from tensor_map.errors import FeedError
from tensor_map.memory import process_memory

ENGINES = ("native", "numpy")


@dataclass(frozen=True)
class Settings:
    engine: str
    threads: int
    optimize: bool
    memory_limit: int
    #: False gives every value bytes of its own, so that all can be read after a run.
    reuse_memory: bool = True


def choose_settings(
    engine: str | None, threads: int | None, optimize: bool, memory_limit: int | None
) -> Settings:
    engine = engine or os.environ.get("DATAFLOW_ENGINE") or ENGINES[0]
    if engine not in ENGINES:
        raise FeedError(f"the engine is {engine!r}; expected 'native' or 'numpy'")
    for name, number in (("threads", threads), ("memory_limit", memory_limit)):
        if number is not None and not (hasattr(number, "__index__") and number >= 0):
            raise FeedError(f"{name} is {number!r}; expected a whole number, not below zero")
    if engine == "native" and not _native_engine_loads():
        engine = "numpy"
    limit = process_memory() if memory_limit is None else int(memory_limit)
    return Settings(engine, int(threads or usable_cores()), bool(optimize), limit)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _native_engine_loads() -> bool:
    try:
        from dataflow.native import compiler

        compiler.start()
    except (ImportError, OSError, RuntimeError) as error:
        warnings.warn(f"LLVM cannot load ({error}); using the NumPy engine", RuntimeWarning, 1)
        return False
    return True
