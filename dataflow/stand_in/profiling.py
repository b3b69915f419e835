"""`enable_profiling`: every run's steps, in the file that onnxruntime's tools read."""

from __future__ import annotations

import json
import os
import threading
import time
import warnings
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from dataflow.debug.profile.stopwatch import Stopwatch
from dataflow.execution.executor import Executor
from dataflow.stand_in.environment import CPU
from tensor_map.process.interruptions import reraise_interruption

_MOST_EVENTS = 1_000_000


class Recorder:
    """Runs take turns. Steps have their measured lengths, and are laid end to end in their run.

    The file is whole JSON after every run, so nothing is left to do when the session goes.
    """

    def __init__(self, prefix: str, started_ns: int) -> None:
        self.started_ns = started_ns
        self._prefix = f"{prefix}_"
        self._absolute_prefix = os.path.abspath(self._prefix)  # the program may change its folder
        self._stopwatches: dict[Executor, Stopwatch] = {}
        self._lock = threading.RLock()
        self._begin_file()
        self._add("Session", "session_initialization", 0, self._now())
        self._try_to_save()

    def _begin_file(self) -> None:
        self._process = os.getpid()
        self._suffix = f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._unsaved: list[str] = []  # events, as JSON
        self._count = 0  # of all events
        self._end = 0  # where the file's closing bracket is

    def run(self, executor: Executor, values: Sequence[Any]) -> list[Any]:
        with self._lock:
            self._leave_parents_file()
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
            self._try_to_save()
            return results

    def save(self) -> str:
        """Adds the new events to the file, and returns its path."""
        with self._lock:
            self._leave_parents_file()
            if self._unsaved or not self._end:
                text = ("," if self._end else "[") + ",".join(self._unsaved)
                path = self._absolute_prefix + self._suffix
                with open(path, "r+b" if self._end else "wb") as file:
                    file.seek(self._end)
                    file.write(f"{text}]".encode("ascii"))
                self._end, self._unsaved = self._end + len(text), []
            return self._prefix + self._suffix

    def _try_to_save(self) -> None:
        """A profile must not cost a run its results. The events wait for the next try."""
        try:
            self.save()
        except OSError as error:
            reraise_interruption(error)
            warnings.warn(f"the profile cannot be written: {error}", RuntimeWarning, stacklevel=1)

    def _leave_parents_file(self) -> None:
        if self._process != os.getpid():
            self._begin_file()

    def _now(self) -> float:
        """In microseconds, like every time in the file."""
        return (time.time_ns() - self.started_ns) / 1e3

    def _add(self, category: str, name: str, start: float, length: float, **details: str) -> None:
        if self._count < _MOST_EVENTS:
            span = {"ph": "X", "ts": round(start), "dur": round(length)}
            where = {"pid": os.getpid(), "tid": threading.get_native_id()}
            event = {"cat": category, "name": name, **span, **where, "args": details}
            self._unsaved.append(json.dumps(event))
            self._count += 1
