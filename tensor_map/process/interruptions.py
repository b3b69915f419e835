"""Tells what a signal handler raised from the errors of our own work.

A handler runs between any two of our lines, and may raise any class: `signal.alarm` recipes raise
TimeoutError, which is an OSError, and Celery's soft limit raises a plain Exception. It must reach
the caller as it is. So a clause that catches Exception, OSError or RuntimeError, or ValueError
around long work, starts with `reraise_interruption(error)`.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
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
    if is_interruption(error):
        raise error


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
    signal = sys.modules.get("signal")  # a program that has handlers has imported it
    handlers = map(signal.getsignal, range(1, signal.NSIG)) if signal else ()
    return any(getattr(handler, "__code__", None) is frame.f_code for handler in handlers)
