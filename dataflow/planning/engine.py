"""What planning and execution ask of an engine. They know no more of it than this."""

from __future__ import annotations

import copy
import dataclasses
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Literal, Self, TypeAlias

from dataflow.planning.actions import Operation
from dataflow.planning.stage import Stage
from dataflow.settings import Settings
from tensor_map.dtypes import Array, DType
from tensor_map.memory.weights import WeightStore
from tensor_map.sizes.specs import MapSpec

#: The kernels through which Python enters native code.
EntryPoint: TypeAlias = Literal["repeat", "run", "walk", "checksum"]


class Engine(ABC):
    """One session's way of running operations, with the weights that it has packed for them."""

    is_native: ClassVar[bool]

    def __init__(self, settings: Settings, weights: WeightStore) -> None:
        self.settings = settings
        self.weights = weights

    def with_settings(self, **changes: Any) -> Self:
        """An engine that shares this one's weights."""
        other = copy.copy(self)
        other.settings = dataclasses.replace(self.settings, **changes)
        return other

    @abstractmethod
    def lower(self, operation: Operation) -> None:
        """Give the operation its calls and scratch, or leave it to its NumPy step."""

    @abstractmethod
    def encode(self, stage: Stage) -> int:
        """Set a finished stage's `encoding`. Returns the bytes that it keeps for just one shape."""

    def overlapping(self) -> AbstractContextManager[None]:
        """Kernels may be compiled beside what is inside it. If one fails, its end raises."""
        return nullcontext()

    def entry_point(self, name: EntryPoint) -> str:
        """The kernel's symbol."""
        raise NotImplementedError("only an engine with kernels has entry points")

    def converter(self, taken: type, kind: DType | MapSpec) -> str | None:
        """The symbol of a kernel that makes such a feed from values of that type, if any."""
        return None

    def lower_reading(self, operation: Operation, total: Array) -> float:
        """Make it add the clock to `total[0]`, and 1 to `total[1]`. Returns a second's ticks."""
        raise NotImplementedError("only an engine with kernels has a clock of its own")
