"""A value that is made when it is first needed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Deferred(Generic[Value]):
    """Call it for the value. Threads that race may each make one, and all get the first."""

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make = make
        self._made: list[Value] = []

    @staticmethod
    def of(value: Value) -> Deferred[Value]:
        deferred = Deferred(lambda: value)
        deferred()
        return deferred

    def __call__(self) -> Value:
        if not self._made:
            self._made.append(self._make())
            del self._made[1:]
        return self._made[0]

    @property
    def if_made(self) -> Value | None:
        return self._made[0] if self._made else None
