"""Keeps Python's garbage collector out of work that makes many objects and frees few."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: list[None] = []  # an item for each that is under way, on any thread


@contextmanager
def collector_paused() -> Iterator[None]:
    """Building a graph would start collections that each visit every object of the program."""
    if not gc.isenabled():
        yield
        return
    try:
        _pauses.append(None)
        gc.disable()
        yield
    finally:
        gc.enable()
        del _pauses[:1]


@contextmanager
def making_lasting_objects() -> Iterator[None]:
    """For an import. What it makes becomes old at once, instead of being searched twice."""
    with collector_paused():
        yield
        if not gc.get_freeze_count():  # or else the program has frozen objects of its own
            gc.freeze()
            gc.unfreeze()


def _resume_in_child() -> None:
    """The thread that paused the collector does not live on after a fork."""
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
