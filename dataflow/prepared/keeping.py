"""When prepared models are written: by one thread, once plans have settled, or else at exit."""

from __future__ import annotations

import _queue
import atexit
import math
import os
import threading
import time
import weakref
from typing import TYPE_CHECKING

from dataflow.execution.variants import ExecutorVariants
from dataflow.prepared.record import Progress, TooSlowError
from tensor_map.process.interruptions import reraise_interruption, suppress_own
from tensor_map.process.plain_thread import PlainThread
from tensor_map.process.releasing import WeakMembers
from tensor_map.process.uninterrupted import LazyModule

if TYPE_CHECKING:
    from dataflow.prepared import writing
else:
    writing = LazyModule("dataflow.prepared.writing")

_SETTLING_SECONDS = 10  # without a new plan
_LEAST_SAVING = 0.25  # seconds, of the imports that any later process is spared
_STEPS_BETWEEN_PAUSES, _PAUSE_SECONDS = 64, 1e-4


class Keeper:
    """Its session owns it. Once it may have plans to write, it outlives that until they are."""

    def __init__(self, executors: ExecutorVariants, record: Progress) -> None:
        self.executors = executors
        self.record = record
        self.was_tried = False
        self.deadline = math.inf
        self._session: weakref.ref[object] | None = None
        self._steps = 0
        self._planning_seconds = -1.0  # at the thread's last look
        self._last_change = math.inf
        self._turn = threading.Lock()

    def take_digests(self) -> None:
        """Before a first write, and as soon after loading as can be."""
        writing.take_digests(self.executors, self.record)

    def watch(self, session: object) -> None:
        self._session = weakref.ref(session, _news.put)  # a native callback: see `releasing`
        _watching.add(self)
        if self.record.has_planner:
            wake()

    @property
    def is_orphan(self) -> bool:
        return self._session is None or self._session() is None

    @property
    def is_waiting(self) -> bool:
        """Whether the thread is to write it: once, and again at its session's end."""
        return self.is_orphan or not self.was_tried

    @property
    def planning_seconds(self) -> float:
        executors = (self.executors.main, *self.executors.variants.values())
        planners = (executor.plans.planner.if_made for executor in executors)
        return sum(planner.seconds for planner in planners if planner is not None)

    def write(self, is_in_background: bool = False) -> None:
        """It raises if that cannot be done."""
        with self._turn:
            pace = self._yield_to_callers if is_in_background else self._check_deadline
            writing.store(self.executors, self.record, pace, self.deadline)

    def try_to_write(self, is_in_background: bool) -> None:
        try:
            self.write(is_in_background)
        except Exception as error:  # a full disk, a value that does not pickle, a plan under way
            reraise_interruption(error)

    def has_settled(self) -> bool:
        now, seconds = time.perf_counter(), self.planning_seconds
        if seconds != self._planning_seconds:
            self._planning_seconds, self._last_change = seconds, now
        has_run = seconds > 0 or self.executors.main.plans.weights.nbytes > 0
        return self.is_orphan or (has_run and now - self._last_change >= _SETTLING_SECONDS)

    def _yield_to_callers(self) -> None:
        """Pickling holds the GIL, which a loop on another thread must not wait long for."""
        self._check_deadline()
        self._steps += 1
        if self.deadline == math.inf and self._steps % _STEPS_BETWEEN_PAUSES == 0:
            time.sleep(_PAUSE_SECONDS)

    def _check_deadline(self) -> None:
        if time.perf_counter() > self.deadline:
            raise TooSlowError


_watching: WeakMembers[Keeper] = WeakMembers()
_keepers: set[Keeper] = set()  # those of them that have a planner
_writer: PlainThread | None = None
_news: _queue.SimpleQueue[object] = _queue.SimpleQueue()  # any item makes the writer look


def wake() -> None:
    """Call it when a session has come to have a planner."""
    global _writer
    _keepers.update([keeper for keeper in _watching if keeper.record.has_planner])
    if _writer is None or not _writer.is_alive:
        _writer = PlainThread(_write_in_background)
    _news.put(None)


def _write_in_background() -> None:
    while True:
        has_work = any(keeper.is_waiting for keeper in _keepers.copy())
        with suppress_own(_queue.Empty):
            _news.get(timeout=_SETTLING_SECONDS if has_work else None)
        _write_settled()


def _write_settled() -> None:
    for keeper in _keepers.copy():
        if keeper.is_waiting and keeper.has_settled():
            is_last = keeper.is_orphan
            keeper.try_to_write(is_in_background=True)
            keeper.was_tried = True
            if is_last:
                _keepers.discard(keeper)


@atexit.register
def _write_at_exit() -> None:
    for keeper in _keepers.copy():
        saving = max(keeper.record.seconds + keeper.planning_seconds, _LEAST_SAVING)
        keeper.deadline = time.perf_counter() + saving
        keeper.try_to_write(is_in_background=False)
        _keepers.discard(keeper)


def _forget_parents() -> None:
    """The process that loaded a model writes it. Its locks may be held by threads that are gone."""
    global _writer, _news
    _watching.clear()
    _keepers.clear()
    _writer, _news = None, _queue.SimpleQueue()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents)
