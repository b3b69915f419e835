"""A thread that can be started, awaited and dropped where a signal handler may raise."""

from __future__ import annotations

import _thread
import functools
import os
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tensor_map.process.interruptions import own_handlers, reraise_interruption

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_STACK_BYTES = 8 << 20  # what a main thread has, whatever size the program chose for its own

_starting = _thread.RLock()  # the size of a new thread's stack is one setting for the process


class PlainThread:
    """It starts at once, unless the process is exiting or may have no more threads.

    The process's exit does not wait for it. A `threading.Thread` would not do: its waits are not
    safe from interrupts, and it runs a Python finalizer as it is freed.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        self._running = running = _thread.allocate_lock()
        running.acquire()

        def run() -> None:
            try:
                work()
            finally:
                running.release()

        self.has_started = _start(run)
        if not self.has_started:
            running.release()

    @property
    def is_alive(self) -> bool:
        return self._running.locked()

    def join(self) -> None:
        with self._running:
            pass


def run_aside(job: Callable[[], Result]) -> Result:
    """On a new thread, where no signal handler runs. The wait for it can be interrupted."""
    results: list[Result] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(job())
        except BaseException as error:
            errors.append(error)

    thread = PlainThread(run)
    if thread.has_started:
        thread.join()
    else:
        run()
    if errors:
        raise errors.pop()
    return results[0]


def sheltered(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For code of a library that would catch what the program's handlers raise.

    After an interruption the function still runs to its end, so it must hold nothing of ours.
    """

    @functools.wraps(function, updated=())
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        job = functools.partial(function, *arguments, **keywords)
        return run_aside(job) if own_handlers() else job()

    return call


def _start(run: Callable[[], None]) -> bool:
    if sys.is_finalizing():
        return False
    with _starting:
        programs_size = _thread.stack_size(_STACK_BYTES)
        try:
            _thread.start_new_thread(run, ())
        except RuntimeError as error:
            reraise_interruption(error)
            return False
        finally:
            _thread.stack_size(programs_size)
    return True


def _renew_lock() -> None:
    global _starting
    _starting = _thread.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
