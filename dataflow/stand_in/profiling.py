"""`enable_profiling`: every run's steps, in the file that onnxruntime's tools read."""

from __future__ import annotations

import json
import os
import threading
import time
import weakref
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from dataflow.debug.profile.stopwatch import Stopwatch
from dataflow.execution.executor import Executor
from dataflow.stand_in.environment import CPU

_MOST_EVENTS = 1_000_000


class Recorder:
    """Runs take turns. Steps have their measured lengths, and are laid end to end in their run.

    Unless it is saved before, the file is written when the session goes or the process ends.
    """

    def __init__(self, session: object, prefix: str, started_ns: int) -> None:
        self.started_ns = started_ns
        self._path = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._absolute_path = os.path.abspath(self._path)  # the program may change its folder
        self._events: list[dict[str, Any]] = []
        self._stopwatches: dict[Executor, Stopwatch] = {}
        self._lock = threading.RLock()
        self._add("Session", "session_initialization", 0, self._now())
        self._last_chance = weakref.finalize(session, self._save_if_in, os.getpid())

    def run(self, executor: Executor, values: Sequence[Any]) -> list[Any]:
        with self._lock:
            if executor not in self._stopwatches:
                self._stopwatches[executor] = Stopwatch(executor.request)
            stopwatch, start = self._stopwatches[executor], self._now()
            stopwatch.forget_laps()
            results = stopwatch.run(values)
            self._add("Session", "model_run", start, self._now() - start)
            for timing in stopwatch.timings():
                node, length = timing.node, timing.seconds * 1e6
                name = f"{node.name or node.op_type}_kernel_time"
                self._add("Node", name, start, length, op_name=node.op_type, provider=CPU)
                start += length
            return results

    def save(self) -> str:
        with self._lock, open(self._absolute_path, "w", encoding="utf-8") as file:
            json.dump(self._events, file)
        self._last_chance.detach()
        return self._path

    def _save_if_in(self, process: int) -> None:
        """A forked child that ends must not overwrite its parent's file."""
        if os.getpid() == process:
            self.save()

    def _now(self) -> float:
        """In microseconds, like every time in the file."""
        return (time.time_ns() - self.started_ns) / 1e3

    def _add(self, category: str, name: str, start: float, length: float, **details: str) -> None:
        if len(self._events) < _MOST_EVENTS:
            span = {"ph": "X", "ts": round(start), "dur": round(length)}
            where = {"pid": os.getpid(), "tid": threading.get_native_id()}
            self._events.append({"cat": category, "name": name, **span, **where, "args": details})
