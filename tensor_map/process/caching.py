"""The one bounded cache."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class BoundedCache(Generic[Key, Value]):
    """Keeps the values used last, within a budget of costs, and always the very last.

    It takes no lock, which a fork or an interrupt could strand. Threads that race may drop a value
    early, and never get a wrong one. Its keys are held, so none is an identity that can be reused.
    """

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._values: OrderedDict[Key, Value] = OrderedDict()
        self._costs: dict[Key, int] = {}
        self._at_most = 0  # the total cost, but for races; it is counted anew before it is acted on

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: Key) -> Value | None:
        try:
            self._values.move_to_end(key)
            return self._values[key]
        except KeyError:
            return None

    def put(self, key: Key, value: Value, cost: int = 1) -> list[Value]:
        """Returns the values that were dropped to make room."""
        self._values[key] = value
        self._costs[key] = cost
        self._at_most += cost
        dropped = []
        with suppress(KeyError):  # another thread has emptied it
            while len(self._values) > 1 and self._is_over_budget():
                oldest, dropped_value = self._values.popitem(last=False)
                self._costs.pop(oldest, None)
                dropped.append(dropped_value)
        return dropped

    def _is_over_budget(self) -> bool:
        if self._at_most > self.budget:
            self._at_most = sum(self._costs.copy().values())
        return self._at_most > self.budget

    def values(self) -> list[Value]:
        """From the one used longest ago."""
        return list(self._values.values())

    def items(self) -> list[tuple[Key, Value]]:
        return list(self._values.items())

    def clear(self) -> None:
        self._costs.clear()
        self._values.clear()
