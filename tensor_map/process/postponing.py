"""Carries an interruption out of a fork's hooks, where Python would print it and go on."""

from __future__ import annotations

import ctypes
import os
import sys
from types import FrameType

from tensor_map.process.interruptions import is_interruption


def raise_after_the_fork(error: BaseException, forker: FrameType | None) -> None:
    """In the parent, as `forker` resumes. An error that is no interruption is raised at once."""
    if forker is None or not is_interruption(error):
        raise error
    _Postponed(error, forker).wait()


class _Postponed:
    """Python makes pending calls where it runs signal handlers, and lets them raise alike.

    A pending call must be a C function of one pointer, which returns 0, or -1 with an exception.
    `PyObject_IsTrue` is one, for an object that is false or raises.
    """

    def __init__(self, error: BaseException, forker: FrameType) -> None:
        self._error = error
        self._forker, self._instruction = forker, forker.f_lasti
        self._parent = os.getpid()

    def wait(self) -> None:
        _pending.add(self)
        api = ctypes.pythonapi
        api.Py_AddPendingCall(api.PyObject_IsTrue, ctypes.py_object(self))

    def __bool__(self) -> bool:
        _pending.discard(self)
        if os.getpid() != self._parent:
            return False
        is_in_a_hook = sys._getframe().f_back is not self._forker
        if is_in_a_hook and self._forker.f_lasti == self._instruction:
            self.wait()
            return False
        raise self._error


_pending: set[_Postponed] = set()  # a pending call does not keep its argument alive
