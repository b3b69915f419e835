"""Acts as an object goes, without running any Python.

Python runs signal handlers between bytecodes, and drops what one raises inside a finalizer or a
weak reference's callback. One written in Python would therefore lose time-outs. That rules out
`weakref.finalize`, and the weak sets and dictionaries of the standard library.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

Member = TypeVar("Member")


class Releasing:
    """Calls its `release`, which must be native, when it is freed."""

    release: Callable[[], object] = int  # which does nothing, until there is something to release
    __del__ = property(operator.attrgetter("release"))


class WeakMembers(Generic[Member]):
    """A set that keeps no member alive. Members are hashed by their identity."""

    def __init__(self) -> None:
        self._references: set[weakref.ref[Member]] = set()

    def add(self, member: Member) -> None:
        self._references.add(weakref.ref(member, self._references.discard))

    def clear(self) -> None:
        self._references.clear()

    def __contains__(self, member: Member) -> bool:
        return weakref.ref(member) in self._references

    def __iter__(self) -> Iterator[Member]:
        members = [reference() for reference in self._references.copy()]
        return iter([member for member in members if member is not None])
