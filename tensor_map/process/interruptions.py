"""Tells what a signal handler raised from the errors of our own work.

A handler runs between any two of our lines, and may raise any class: `signal.alarm` recipes raise
TimeoutError, which is an OSError, and Celery's soft limit raises a plain Exception. It must reach
the caller as it is. So a clause that catches Exception, OSError or RuntimeError, or ValueError
around long work, starts with `reraise_interruption(error)`. Library functions that catch such
errors themselves are banned in `ruff.toml`.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would make an enum of each answer
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from tensor_map.errors import DataflowError


def is_interruption(error: BaseException) -> bool:
    """Whether it came out of a signal handler. Python's own, for Ctrl-C, leaves no frame."""
    if isinstance(error, DataflowError):
        return False
    step = error.__traceback__
    while step is not None and step.tb_next is not None:
        if is_handler(step.tb_next.tb_frame, step.tb_frame):
            return True
        step = step.tb_next
    return isinstance(error, KeyboardInterrupt)


def reraise_interruption(error: BaseException) -> None:
    """Also one that a library has made the cause of an error of its own."""
    for candidate in (error, error.__cause__):
        if candidate is not None and is_interruption(candidate):
            raise candidate


@contextmanager
def suppress_own(*kinds: type[Exception]) -> Iterator[None]:
    """`contextlib.suppress`, but not of what a signal handler raises."""
    try:
        yield
    except kinds as error:
        reraise_interruption(error)


def is_handler(frame: FrameType, caller: FrameType | None) -> bool:
    """A handler is given the frame that it interrupts. If it deletes that, its code tells."""
    for value in list(frame.f_locals.values()) if caller is not None else ():
        if value is caller or (type(value) is tuple and value and value[-1] is caller):
            return True
    return any(getattr(handler, "__code__", None) is frame.f_code for handler in own_handlers())


def own_handlers() -> list[Callable[..., object]]:
    """Those that the program has set."""
    handlers = filter(callable, map(_signal.getsignal, range(1, _signal.NSIG)))
    return [handler for handler in handlers if handler is not _signal.default_int_handler]
