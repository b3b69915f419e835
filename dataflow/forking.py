"""Packs weights before a fork, so that the workers of a server share one copy.

A session packs on its first call. One that is loaded and then forked is planned here instead, for
sizes that fit its inputs. A program that never forks pays nothing.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

from dataflow.execution.variants import ExecutorVariants
from tensor_map.errors import DataflowError
from tensor_map.process.uninterrupted import before_a_fork
from tensor_map.sizes.specs import Spec, TensorSpec

_LEAST_SHARED = 1 << 20  # bytes of weights; fewer are not worth delaying a fork for
_USUAL_SIDE = 256  # of an image


class _Session(Protocol):
    _executors: ExecutorVariants

    def show(self, *, dims: dict[str, int]) -> object: ...


# A weak dictionary would run Python as a session goes, and there a handler's exception is lost.
_waiting: dict[int, weakref.ref[_Session]] = {}


def pack_before_forking(session: _Session) -> None:
    executors = session._executors
    is_fresh = executors.simplifier.if_made is not None  # or its weights are packed and mapped
    if is_fresh and executors.engine.is_native and executors.model.stored_bytes >= _LEAST_SHARED:
        for key, reference in _waiting.copy().items():
            if reference() is None:
                _waiting.pop(key, None)
        reference = weakref.ref(session)
        _waiting[id(reference)] = reference


def _pack_waiting() -> None:
    for key, reference in _waiting.copy().items():
        _waiting.pop(key, None)
        session = reference()
        if session is not None and not session._executors.engine.weights.nbytes:
            _pack(session)


def _pack(session: _Session) -> None:
    image_sizes = _image_sizes(session._executors.model.graph.inputs)
    for dims in (image_sizes, {}) if image_sizes else ({},):
        with suppress(DataflowError):  # the workers' own calls will report a real fault
            session.show(dims=dims)  # it plans without running, and changes no later plan
            return


def _image_sizes(inputs: Mapping[str, Spec]) -> dict[str, int]:
    """Filters are packed another way for a tiny image, which is the first size that would fit."""
    sizes: dict[str, int] = {}
    for name, spec in inputs.items():
        if isinstance(spec, TensorSpec) and spec.rank == 4:
            open_axes = [axis for axis in (1, 2, 3) if not isinstance(spec.shape[axis], int)]
            if len(open_axes) == 2:
                sizes |= {f"{name}:{axis}": _USUAL_SIDE for axis in open_axes}
    return sizes


before_a_fork.append(_pack_waiting)
