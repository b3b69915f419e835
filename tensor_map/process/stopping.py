"""Lets another thread stop a run between two of its steps."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from tensor_map.errors import ExecutionError

#: Native runs look at this word between steps, and ask their request whenever it has changed.
alerts = np.zeros(1, np.int64)
_alert_numbers = itertools.count(1)


class _Request(threading.local):
    is_made: Callable[[], bool] | None = None


_request = _Request()


@contextmanager
def stopped_by(is_requested: Callable[[], bool]) -> Iterator[None]:
    """This thread's runs fail once `is_requested` says so.

    They ask it after an `alert_runs`. Without one, only loops do, ten times a second.
    """
    earlier, _request.is_made = _request.is_made, is_requested
    try:
        yield
    finally:
        _request.is_made = earlier


def alert_runs() -> None:
    """Call it after making a request to stop."""
    alerts[0] = next(_alert_numbers)


def can_be_stopped() -> bool:
    """By a request, or by a signal, whose handlers run on the main thread alone."""
    return _request.is_made is not None or threading.current_thread() is threading.main_thread()


def check_not_stopped() -> None:
    if _request.is_made is not None and _request.is_made():
        raise ExecutionError("the run was stopped, because its terminate flag is set")
