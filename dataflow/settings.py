"""The choices that a session is made with."""

from __future__ import annotations

import math
import numbers
import os
import sys
from dataclasses import dataclass

from tensor_map.errors import FeedError
from tensor_map.memory.allocation import process_memory
from tensor_map.process.control_groups import core_limits

ENGINES = ("native", "numpy")


@dataclass(frozen=True)
class Settings:
    engine: str
    threads: int
    optimize: bool
    memory_limit: int
    #: False gives every value bytes of its own, so that all can be read after a run.
    reuse_memory: bool = True
    #: False gives a run's working memory back when it ends, instead of keeping it for the next.
    keeps_memory: bool = True


def choose_settings(
    engine: str | None,
    threads: int | None,
    optimize: bool,
    memory_limit: int | None,
    keeps_memory: bool = True,
) -> Settings:
    engine = engine or os.environ.get("DATAFLOW_ENGINE") or ENGINES[0]
    if engine not in ENGINES:
        raise FeedError(f"the engine is {engine!r}; expected 'native' or 'numpy'")
    threads = _whole_number("threads", threads or 0) or usable_cores()
    limit = choose_memory_limit(memory_limit)
    return Settings(engine, threads, bool(optimize), limit, keeps_memory=keeps_memory)


def choose_memory_limit(given: int | None) -> int:
    limit = process_memory() if given is None else _whole_number("memory_limit", given)
    return min(limit, sys.maxsize)


def _whole_number(name: str, number: float) -> int:
    if not (isinstance(number, numbers.Real) and 0 <= number < math.inf and number % 1 == 0):
        raise FeedError(f"{name} is {number!r}; expected a whole number, not below zero")
    return int(number)


def usable_cores() -> int:
    """Those that this process may run on, and no more than its container has the time of."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *core_limits()])
