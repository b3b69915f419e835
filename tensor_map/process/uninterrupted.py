"""Work that neither an interrupt nor a fork may cut in half: importing a module, and using LLVM."""

from __future__ import annotations

import atexit
import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, TypeVar

from tensor_map.process.collection import making_lasting_objects
from tensor_map.process.interruptions import is_handler, own_handlers
from tensor_map.process.plain_thread import run_aside
from tensor_map.process.postponing import raise_after_the_fork

Result = TypeVar("Result")

_lock: Any = threading.RLock()
_importing: Any = threading.RLock()  # apart, so that a look at a registry need not wait for LLVM
_imported: dict[str, ModuleType] = {}
#: What is done before a fork waits for the jobs. It may start jobs of its own.
before_a_fork: list[Callable[[], None]] = []


def run_uninterrupted(job: Callable[[], Result]) -> Result:
    """Runs a job to its end, and no other meanwhile. A fork, and the process's exit, wait for it.

    A new thread does the job: Python raises interrupts in the main thread alone, and any thread's
    stack may be too small for LLVM. The caller can still be interrupted while it waits. A job that
    imports must not be started during an import of our own modules, whose locks it may need.
    """
    _go_first_at_a_fork("logging" in sys.modules)

    def run() -> Result:
        with _lock:
            return job()

    return run() if _may_hold_what_a_job_needs() else run_aside(run)


def between_imports() -> AbstractContextManager[bool]:
    """A job holds it to import. Others hold it only to look at what imports register."""
    lock: AbstractContextManager[bool] = _importing
    return lock


def imported(name: str) -> ModuleType:
    """A module that is loaded when first used."""
    if name not in _imported:
        _imported[name] = run_uninterrupted(functools.partial(_load, name))
    return _imported[name]


def imported_here(name: str) -> ModuleType:
    """On the caller's thread, which is quicker. For modules that Ctrl-C leaves importable.

    Python's import can swallow what a handler raises, so a program that has one takes the slow way.
    """
    if name not in _imported and not own_handlers():
        _go_first_at_a_fork("logging" in sys.modules)
        with _lock:
            _imported[name] = _load(name)
    return imported(name)


def import_numpys_lazy_parts() -> None:
    """Before operators run. NumPy would import them itself, where a handler's exception is lost."""
    if own_handlers():
        for name in ("numpy.fft", "numpy.ma", "numpy.random"):
            imported(name)


def _load(name: str) -> ModuleType:
    with _importing, making_lasting_objects():
        return importlib.import_module(name)


class LazyModule:
    """Stands for a module, and imports it when one of its names is first read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(imported(self._name), name)


def _may_hold_what_a_job_needs() -> bool:
    """Inside another job, or in a signal handler that has interrupted an import and its locks."""
    if _lock._is_owned() or _importing._is_owned():
        return True
    frames = [sys._getframe()]  # from the innermost
    while frames[-1].f_back is not None:
        frames.append(frames[-1].f_back)
    while frames and not frames[-1].f_code.co_filename.startswith("<frozen importlib"):
        frames.pop()
    return any(is_handler(frame, frame.f_back) for frame in frames)


@atexit.register
def _wait_for_job() -> None:
    with _lock:
        pass


def _prepare_to_fork() -> None:
    """It ends with the lock, whatever is raised, because nothing can stop the fork any more."""
    forker = sys._getframe().f_back
    taken: list[bool] = []
    try:
        for work in () if _lock._is_owned() else before_a_fork:
            work()
    except BaseException as error:
        raise_after_the_fork(error, forker)
    finally:
        while not taken:
            try:
                taken.extend(map(_lock.acquire, [True]))  # no handler runs between the two
            except BaseException as error:
                raise_after_the_fork(error, forker)


def _resume_in_child() -> None:
    """It lacks the thread that may have been looking at a registry."""
    global _importing
    _importing = threading.RLock()
    _lock.release()


@functools.cache
def _go_first_at_a_fork(has_logging: bool) -> None:
    """Imports need the lock that `logging` takes at a fork. The hook registered last runs first.

    The parent's hook is native, or a signal that came during the fork would be handled inside it.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_prepare_to_fork, after_in_parent=_lock.release, after_in_child=_resume_in_child
        )
