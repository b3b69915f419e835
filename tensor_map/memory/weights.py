"""What a session computes once from its constants, such as packed weights."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from tensor_map.dtypes import Array
from tensor_map.errors import MemoryLimitError
from tensor_map.memory.allocation import address_of, check_memory
from tensor_map.memory.paging import release
from tensor_map.sizes.specs import SMALL

Result = TypeVar("Result")


class _Stored(NamedTuple):
    source: object  # kept alive, so that nothing else can take its address or its `id`
    result: Any
    nbytes: int


class WeightStore:
    """One session's packed weights. They die with it, and count under its `memory_limit`.

    Packing a constant gives its own memory back to the system (see `paging.py`), so that each
    weight is held once. Every change is one operation on a dict, so an interrupt or a fork leaves
    it whole. Threads take turns to pack only so that none packs what another is packing.
    """

    def __init__(self, limit: int = sys.maxsize) -> None:
        self.limit = limit
        self._stored: dict[tuple[Hashable, Hashable], _Stored] = {}
        self.nbytes = 0
        self._turns: dict[int, threading.RLock] = {}  # by process: a fork can strand its parent's

    def derived(self, source: object, form: Hashable, make: Callable[[], Result]) -> Result:
        """`make()`, once for each `source` and `form`, which together must decide the result.

        `source` is a constant array, or an object of the graph that never changes. A small array
        may have been folded for just one plan, so what comes of it is left to that plan to keep.
        """
        if isinstance(source, np.ndarray) and source.size <= SMALL:
            return make()
        key = (_identity(source), form)
        stored = self._stored.get(key)
        if stored is None:
            with self._turns.setdefault(os.getpid(), threading.RLock()):
                stored = self._stored.get(key) or self._store(key, source, make)
        return cast("Result", stored.result)

    def of_arrays(self) -> list[tuple[Array, Hashable, Any]]:
        """Each source that is an array, with a form and its result. Sources come before results."""
        return [
            (stored.source, form, stored.result)
            for (_, form), stored in self._stored.copy().items()
            if isinstance(stored.source, np.ndarray)
        ]

    def adopt(self, source: Array, form: Hashable, result: object) -> None:
        """What an earlier process derived. Its bytes are counted in `nbytes` already."""
        nbytes = sum(array.nbytes for array in arrays_in(result))
        self._stored.setdefault((_identity(source), form), _Stored(source, result, nbytes))

    def forget(self, sources: Iterable[Array]) -> None:
        """Drop what came of these constants and their views. Plans keep what they still use."""
        owners = {id(owner): owner for owner in map(owner_of, sources)}
        for key, stored in self._stored.copy().items():  # in order, so sources come before results
            if isinstance(stored.source, np.ndarray) and id(owner_of(stored.source)) in owners:
                self._stored.pop(key, None)
                for array in arrays_in(stored.result):
                    owners[id(owner_of(array))] = owner_of(array)
        self.nbytes = sum(stored.nbytes for stored in self._stored.copy().values())

    def _store(
        self, key: tuple[Hashable, Hashable], source: object, make: Callable[[], object]
    ) -> _Stored:
        try:
            result = make()
        except MemoryLimitError:
            raise
        except MemoryError as error:
            raise MemoryLimitError("the process ran out of memory while packing weights") from error
        nbytes = sum(array.nbytes for array in arrays_in(result))
        check_memory(self.nbytes + nbytes, self.limit, "holding the packed weights")
        new = _Stored(source, result, nbytes)
        stored = self._stored.setdefault(key, new)
        if stored is new:
            self.nbytes += nbytes
        release(arrays_in(source))
        return stored


def is_constant(array: Array) -> bool:
    """Whether an array given to `Node.bind` already holds the elements that it always will."""
    return not array.flags.writeable


def owner_of(array: Array) -> Array:
    """The array that a view was taken from, or else the array itself."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _identity(source: object) -> Hashable:
    """Equal for two views of the same elements, since each plan takes its own."""
    if isinstance(source, np.ndarray):
        return address_of(source), source.dtype, source.shape, source.strides
    return id(source)


def arrays_in(result: object) -> Iterator[Array]:
    if isinstance(result, np.ndarray):
        yield result
    elif isinstance(result, SimpleNamespace):
        yield from arrays_in(list(vars(result).values()))
    elif isinstance(result, tuple | list):
        for part in result:
            yield from arrays_in(part)
