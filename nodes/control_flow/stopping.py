"""Lets another thread stop a run whose loop goes on for long."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensor_map.errors import ExecutionError


class _Request(threading.local):
    is_made: Callable[[], bool] | None = None


_request = _Request()


@contextmanager
def stopped_by(is_requested: Callable[[], bool]) -> Iterator[None]:
    """This thread's loops ask `is_requested` every few milliseconds, and fail once it says so."""
    earlier, _request.is_made = _request.is_made, is_requested
    try:
        yield
    finally:
        _request.is_made = earlier


def check_not_stopped() -> None:
    if _request.is_made is not None and _request.is_made():
        raise ExecutionError("the run was stopped, because its terminate flag is set")
