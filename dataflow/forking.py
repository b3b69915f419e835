"""Packs weights before a fork, so that the workers of a server share one copy.

A session packs on its first call. One that is loaded and then forked is planned here instead, for
sizes that fit its inputs. A program that never forks pays nothing.
"""

from __future__ import annotations

import os
import weakref
from contextlib import suppress
from typing import Protocol

from dataflow.execution.variants import ExecutorVariants
from tensor_map.errors import DataflowError

_LEAST_SHARED = 1 << 20  # bytes of weights; fewer are not worth delaying a fork for


class _Session(Protocol):
    _executors: ExecutorVariants

    def show(self, *, dims: dict[str, int]) -> object: ...


_waiting: weakref.WeakValueDictionary[int, _Session] = weakref.WeakValueDictionary()


def pack_before_forking(session: _Session) -> None:
    executors = session._executors
    if executors.engine.is_native and executors.model.stored_bytes >= _LEAST_SHARED:
        _waiting[id(session)] = session


def _pack_waiting() -> None:
    for reference in _waiting.valuerefs():
        session = reference()
        if session is None or _waiting.pop(id(session), None) is None:
            continue
        if not session._executors.engine.weights.nbytes:
            with suppress(DataflowError):  # the workers' own calls will report it
                session.show(dims={})  # it plans without running, and changes no later plan


if hasattr(os, "register_at_fork"):
    # These run in reverse order, so this one comes before `sheltering` takes its lock.
    os.register_at_fork(before=_pack_waiting)
