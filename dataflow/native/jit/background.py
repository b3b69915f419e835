"""Lets LLVM, which needs no GIL, translate one kernel while Python writes the next."""

from __future__ import annotations

import sys
from collections.abc import Callable

from tensor_map.process.interruptions import suppress_own
from tensor_map.process.plain_thread import PlainThread

#: The thread asks for the GIL between calls of LLVM, some twenty times a kernel. At Python's usual
#: interval it would wait longer than it works.
_SWITCH_SECONDS = 1e-4


class Background:
    """A thread that repeats `work` for as long as that says that there was some, until `close`."""

    def __init__(self, work: Callable[[], bool]) -> None:
        self._work = work
        self._thread: PlainThread | None = None
        self._is_open = True
        self._programs_interval: float | None = None

    def wake(self) -> None:
        """It may miss work that comes as the thread ends, so its owner must do what is left."""
        if sys.getswitchinterval() > 2 * _SWITCH_SECONDS:
            self._programs_interval = sys.getswitchinterval()
            sys.setswitchinterval(_SWITCH_SECONDS)
        if self._thread is None or not self._thread.is_alive:
            self._thread = PlainThread(self._repeat)

    def close(self) -> None:
        self._is_open = False
        if self._programs_interval is not None:
            sys.setswitchinterval(self._programs_interval)

    def _repeat(self) -> None:
        with suppress_own(Exception):  # the owner meets it again, and can report it
            while self._is_open and self._work():
                pass
