"""A step whose carried state grows from call to call, as a decoder's cache does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from dataflow.execution.executor import Executor
from dataflow.execution.merged_decoders import is_made_anew, is_placeholder, with_arm_taken
from dataflow.feeds import convert_feeds
from dataflow.graph.graph import Arm, Graph
from dataflow.passes.attention.caches import InPlace, with_caches_in_place
from dataflow.planning.request import Request
from tensor_map.dtypes import UINT8, Array, DType
from tensor_map.errors import FeedError, ShapeError
from tensor_map.memory.allocation import aligned_zeros, check_memory
from tensor_map.sizes.specs import Spec
from tensor_map.values import detach


class GrowingStep:
    """Call it with the inputs that are not carried, in any shapes. It serves one thread at a time.

    The keys and values that attention appends to, named in `in_place`, stay where they are. Any
    other state is fed back from the call before. A call that fails leaves the state as it was.
    """

    def __init__(
        self,
        executor: Executor,
        inputs: Mapping[str, Spec],
        feeds: Mapping[str, Any],
        carry: Mapping[str, str],
        capacity: int,
    ) -> None:
        if isinstance(capacity, bool) or not isinstance(capacity, int | np.integer) or capacity < 1:
            raise FeedError(f"capacity is a positive integer; got {capacity!r}")
        self.capacity = int(capacity)
        self._executor, self._carry = executor, dict(carry)
        self._carried = {name: inputs[name] for name in carry.values()}
        self._free = {name: spec for name, spec in inputs.items() if name not in self._carried}
        given = {name: spec for name, spec in inputs.items() if name in feeds} | self._carried
        values = dict(zip(given, map(detach, convert_feeds(given, feeds)), strict=True))
        self._first_state = {name: values.pop(name) for name in self._carried}
        self._defaults = values

        request, self._cache_bytes = executor.request, 0
        self._limit = request.engine.settings.memory_limit
        self._may_grow = {
            name for output, name in carry.items() if not is_made_anew(request.graph, output, name)
        }
        #: In a merged decoder, only the calls that take this arm append in place.
        self._arm: Arm | None = None
        found = self._find_caches(request.graph)
        self._caches = {} if found is None else found.caches
        self._appending = found and Executor(Request(found.graph, request.engine, _refuse_sizes))
        self._marker = np.zeros(self.capacity + 1 if found else 0, UINT8)
        self._length = 0  # of every cache
        self._fed_back: dict[str, Any] = {}
        self.reset()

    @property
    def in_place(self) -> tuple[str, ...]:
        """The carried inputs of which a call copies nothing."""
        return tuple(self._caches)

    @property
    def state(self) -> dict[str, Any]:
        """The carried inputs as they are now. Those in place may be views, which a reset spoils."""
        caches = {
            name: cache[:, :, : self._length].astype(self._first_state[name].dtype, copy=False)
            for name, cache in self._caches.items()
        }
        return caches | self._fed_back

    def reset(self, state: Mapping[str, Any] | None = None) -> None:
        """Go back to the state that was bound, or to this one."""
        values = convert_feeds(self._carried, self._first_state if state is None else state)
        self._take(dict(zip(self._carried, map(detach, values), strict=True)))

    def __call__(self, input_feed: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The outputs that are not carried. An input that is left out has its bound value."""
        feeds = {**self._defaults, **(input_feed or {})}
        for name in feeds.keys() & self._carried.keys():
            raise FeedError(f"input {name!r} is carried: give it to `reset`, not to a call")
        if self._appending and self._takes_arm(feeds):
            try:
                return self._append(self._appending, feeds)
            except _UnusualSizesError:
                pass
        graph, given = self._executor.request.graph, self._converted(feeds) | self.state
        values = convert_feeds(graph.inputs, given)
        made = dict(zip(graph.outputs, self._executor.run(values), strict=True))
        self._take(self._pop_state(made, given))
        return made

    def __reduce__(self) -> NoReturn:
        raise TypeError("a growing step cannot be pickled or copied: bind again")

    def __repr__(self) -> str:
        return f"GrowingStep(inputs={list(self._free)}, capacity={self.capacity})"

    def _converted(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self._free, convert_feeds(self._free, feeds), strict=True))

    def _find_caches(self, graph: Graph) -> InPlace | None:
        for arm in graph.arms or [None]:
            taken = graph if arm is None else with_arm_taken(graph, arm, self._limit)
            self._arm, self._cache_bytes = arm, 0
            if found := with_caches_in_place(
                taken, self._carry, self._first_state, self._make_cache, self._limit
            ):
                return found
        return None

    def _takes_arm(self, feeds: Mapping[str, Any]) -> bool:
        if self._arm is None:
            return True
        name, taken_if = self._arm
        condition = feeds.get(name, self._fed_back.get(name))
        if not (isinstance(condition, np.ndarray) and condition.size == 1):
            condition = (self._converted(feeds) | self._fed_back)[name]
        return bool(condition.item()) == taken_if

    def _pop_state(self, made: dict[str, Any], before: Mapping[str, Any]) -> dict[str, Any]:
        """Takes the carried outputs out of `made`, by the inputs that they become."""
        state = {name: made.pop(output) for output, name in self._carry.items() if output in made}
        return {
            name: before[name] if is_placeholder(value, before[name]) else value
            for name, value in state.items()
        }

    def _append(self, executor: Executor, feeds: dict[str, Any]) -> dict[str, Any]:
        graph = executor.request.graph
        own = {**self._fed_back, next(reversed(graph.inputs)): self._marker[: self._length + 1]}
        outputs = executor.repeat(feeds | own) if feeds.keys() == self._free.keys() else None
        if outputs is None:
            given = self._converted(feeds) | own
            outputs = executor.run([given[name] for name in graph.inputs])
        *results, marker = outputs
        made = dict(zip(graph.outputs, results, strict=False))
        if self._fed_back:
            carried = self._pop_state(made, self._fed_back)
            self._check_growth(carried)
            self._fed_back = carried
        self._length = len(marker) - 1
        return made

    def _take(self, state: dict[str, Any]) -> None:
        lengths = {state[name].shape[2] for name in self._caches}
        for name, cache in self._caches.items():
            shape = state[name].shape
            if len(lengths) > 1 or shape != cache[:, :, : shape[2]].shape:
                raise ShapeError(
                    f"state {name!r} is {list(shape)}, but all caches have one length, "
                    f"and its capacity is {list(cache.shape)}"
                )
        fed_back = {name: value for name, value in state.items() if name not in self._caches}
        self._check_growth(fed_back)
        for name, cache in self._caches.items():
            cache[:, :, : state[name].shape[2]] = state[name]
        self._length, self._fed_back = max(lengths, default=0), fed_back

    def _check_growth(self, state: Mapping[str, Any]) -> None:
        for name, value in state.items():
            if name not in self._may_grow:
                continue
            first = getattr(self._first_state[name], "shape", ())
            for before, size in zip(first, getattr(value, "shape", ()), strict=False):
                if size > max(before, self.capacity):
                    raise ShapeError(
                        f"state {name!r} would grow to {size}, past a capacity of {self.capacity}"
                    )

    def _make_cache(self, shape: tuple[int, ...], dtype: DType) -> Array:
        batch, heads, _, features = shape
        self._cache_bytes += batch * heads * self.capacity * features * dtype.itemsize
        check_memory(self._cache_bytes, self._limit, f"a state of capacity {self.capacity}")
        return aligned_zeros((batch, heads, self.capacity, features), dtype)


class _UnusualSizesError(FeedError):
    """The inputs break an assumption of the graph that appends, so the model's own is run."""


def _refuse_sizes() -> Graph:
    raise _UnusualSizesError
