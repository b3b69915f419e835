"""A switch that makes planning and compiling errors, so that tests need not time anything."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tensor_map.errors import ExecutionError

_forbidden: ContextVar[tuple[str, ...]] = ContextVar("forbidden", default=())


class NotSteadyError(ExecutionError):
    """Work that belongs to warming up was done after it."""


@contextmanager
def steady_state(*, may_plan: bool = False) -> Iterator[None]:
    """Inside it, this thread must neither compile a kernel nor, unless it `may_plan`, plan."""
    token = _forbidden.set(("compiling",) if may_plan else ("compiling", "planning"))
    try:
        yield
    finally:
        _forbidden.reset(token)


def is_forbidden(work: str) -> bool:
    return work in _forbidden.get()


def announce(work: str, detail: str) -> None:
    """Called before "planning" or "compiling"."""
    if is_forbidden(work):
        raise NotSteadyError(f"{work} in the steady state: {detail}")
