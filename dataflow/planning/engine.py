"""What planning and execution ask of an engine. They know no more of it than this."""

from __future__ import annotations

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, NoReturn, Protocol, Self, TypeAlias

from dataflow.planning.actions import Operation
from dataflow.planning.stage import Stage
from dataflow.settings import Settings
from nodes.node import Step
from tensor_map.dtypes import Array
from tensor_map.mapping import TensorMap
from tensor_map.weights import WeightStore

#: `run` for feeds just like recent ones. It returns None for any others.
Shortcut: TypeAlias = Callable[[Any], list[Any] | None]


class StepSource(Protocol):
    """Binds NumPy steps, for the operations that an engine has no kernel for."""

    tensors: TensorMap

    def steps(self, operations: Sequence[Operation]) -> Step:
        """One step that does them in order, and names the node if one fails."""

    def explain(self, operation: Operation) -> NoReturn:
        """Raises the error for an operation whose kernel has failed."""


class Runnable(NamedTuple):
    """A stage that is ready to run on one tensor map."""

    walk: Any = None  # for a bound step's stage, which has no external buffer: `walk()`
    run: Any = None  # for any other: `results = run(values)`
    address: int = 0  # for the engine's shortcut, which may use it while this tuple lives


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

    @abstractmethod
    def bind(self, stage: Stage, source: StepSource) -> Runnable:
        """It runs for each new shape, so it does no more than it must."""

    @abstractmethod
    def shortcut(self, idle: list[Any]) -> Shortcut:
        """It pops a workspace from `idle`, tries its `recent` addresses, and appends it again."""

    def lower_reading(self, operation: Operation, total: Array) -> float:
        """Make a native operation add the clock to `total`. Returns the ticks in a second."""
        raise NotImplementedError("only an engine with kernels has a clock of its own")
