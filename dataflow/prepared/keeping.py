"""When prepared models are written: by one thread, once plans have settled, or else at exit."""

from __future__ import annotations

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
from tensor_map.process.uninterrupted import LazyModule

if TYPE_CHECKING:
    from dataflow.prepared import writing
else:
    writing = LazyModule("dataflow.prepared.writing")

_SETTLING_SECONDS = 10  # without a new plan
_LEAST_SAVING = 0.25  # seconds, of the imports that any later process is spared
_STEPS_BETWEEN_PAUSES, _PAUSE_SECONDS = 64, 1e-4


class Keeper:
    """It keeps a session's executors until their plans are written, even after the session goes."""

    def __init__(self, executors: ExecutorVariants, record: Progress) -> None:
        self.executors = executors
        self.record = record
        self.is_orphan = self.was_tried = False
        self.deadline = math.inf
        self._steps = 0
        self._planning_seconds = -1.0  # at the thread's last look
        self._turn = threading.Lock()

    def take_digests(self) -> None:
        """Before a first write, and as soon after loading as can be."""
        writing.take_digests(self.executors, self.record)

    def watch(self, session: object) -> None:
        _keepers.append(self)
        weakref.finalize(session, self._lose_session).atexit = False
        if self.record.has_planner:
            wake()

    @property
    def is_waiting(self) -> bool:
        """Whether the thread is to write it."""
        return self.record.has_planner and (self.is_orphan or not self.was_tried)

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
        before, self._planning_seconds = self._planning_seconds, self.planning_seconds
        has_run = before > 0 or self.executors.main.plans.weights.nbytes > 0
        return self.is_orphan or (has_run and before == self._planning_seconds)

    def _lose_session(self) -> None:
        self.is_orphan = True
        if self.record.has_planner:
            wake()
            _wanted.set()
        else:
            _forget(self)

    def _yield_to_callers(self) -> None:
        """Pickling holds the GIL, which a loop on another thread must not wait long for."""
        self._check_deadline()
        self._steps += 1
        if self.deadline == math.inf and self._steps % _STEPS_BETWEEN_PAUSES == 0:
            time.sleep(_PAUSE_SECONDS)

    def _check_deadline(self) -> None:
        if time.perf_counter() > self.deadline:
            raise TooSlowError


_keepers: list[Keeper] = []
_threads: list[threading.Thread] = []  # the one that writes, while it has work
_wanted = threading.Event()


def wake() -> None:
    """Call it when a session may come to have something to write."""
    if not any(thread.is_alive() for thread in _threads):
        _threads[:] = [threading.Thread(target=_write_in_background, name="dataflow", daemon=True)]
        with suppress_own(RuntimeError):  # the process is exiting, or may have no more threads
            _threads[0].start()


def _forget(keeper: Keeper) -> None:
    with suppress_own(ValueError):
        _keepers.remove(keeper)


def _write_in_background() -> None:
    """Each model once. Later plans wait for their session's end, so that the thread can end."""
    while any(keeper.is_waiting for keeper in _keepers):
        _wanted.wait(_SETTLING_SECONDS)
        _wanted.clear()
        _write_settled()


def _write_settled() -> None:
    for keeper in _keepers.copy():
        if keeper.is_waiting and keeper.has_settled():
            is_last = keeper.is_orphan
            keeper.try_to_write(is_in_background=True)
            keeper.was_tried = True
            if is_last:
                _forget(keeper)


@atexit.register
def _write_at_exit() -> None:
    for keeper in [one for one in _keepers if one.record.has_planner]:
        saving = max(keeper.record.seconds + keeper.planning_seconds, _LEAST_SAVING)
        keeper.deadline = time.perf_counter() + saving
        keeper.try_to_write(is_in_background=False)
        _forget(keeper)


def _forget_parents() -> None:
    """The process that loaded a model writes it. Its locks may be held by threads that are gone."""
    global _wanted
    _keepers.clear()
    _threads.clear()
    _wanted = threading.Event()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents)
