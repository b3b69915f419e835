"""The state of NumPy that its steps run under: no warnings, and no more threads than were asked."""

from __future__ import annotations

import contextvars
import functools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from nodes.node import Step
from tensor_map.process.uninterrupted import imported, run_uninterrupted

Argument = TypeVar("Argument")

if np.__version__.startswith("1."):

    def run_quietly(function: Callable[[Argument], None], argument: Argument) -> None:
        with np.errstate(all="ignore"):
            function(argument)

else:
    # NumPy 2 keeps its error state in a context variable, and `errstate` would cost 2 us a call.
    _QUIET = contextvars.Context()
    _QUIET.run(np.seterr, all="ignore")

    def run_quietly(function: Callable[[Argument], None], argument: Argument) -> None:
        _QUIET.copy().run(function, argument)


def within_threads(threads: int, step: Step) -> Step:
    """The step, with NumPy's BLAS library held to `threads` while it runs."""
    if threads >= (os.cpu_count() or 1) or not _blas_libraries():
        return step
    return functools.partial(_run_within, threads, step)


class _Limits:
    """A BLAS library has one count for the process, so the running steps' least limit holds."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._running: dict[int, int] = {}  # by thread
        self._own_counts: list[int] | None = None  # the libraries', while they are held

    def set(self, threads: int | None) -> int | None:
        """Sets this thread's limit, and returns the one that it had."""
        with self._lock:
            earlier = self._running.pop(threading.get_ident(), None)
            if threads is not None:
                self._running[threading.get_ident()] = threads
            self._apply()
        return earlier

    def after_fork(self) -> None:
        self._lock, self._running = threading.RLock(), {}
        if self._own_counts is not None:
            self._apply()

    def _apply(self) -> None:
        libraries = _blas_libraries()
        if self._own_counts is None:
            self._own_counts = [library.get_num_threads() or 1 for library in libraries]
        for library, count in zip(libraries, self._own_counts, strict=True):
            library.set_num_threads(min([count, *self._running.values()]))
        if not self._running:
            self._own_counts = None


_limits = _Limits()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limits.after_fork)


def _run_within(threads: int, step: Step) -> None:
    earlier = None
    try:
        earlier = _limits.set(threads)
        step()
    finally:
        _limits.set(earlier)


@functools.cache
def _blas_libraries() -> list[Any]:
    try:
        controller = run_uninterrupted(imported("threadpoolctl").ThreadpoolController)
    except ImportError:
        return []
    return list(controller.select(user_api="blas").lib_controllers)
