"""What a workspace does, whichever engine it runs on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

from tensor_map.errors import ExecutionError, MemoryLimitError

if TYPE_CHECKING:
    from dataflow.planning.stage import Stage
    from nodes.node import Node, Step
    from tensor_map.memory.mapping import TensorMap

#: How many sets of sizes a stage's NumPy steps stay bound for.
RECENT_SIZES = 8


class Workspace(ABC):
    """One caller's memory, and the stages that are bound to it. It serves one thread at a time."""

    @abstractmethod
    def run(self, values: Sequence[Any]) -> list[Any]:
        """The outputs, in new memory, for values that fit the graph's inputs."""

    @abstractmethod
    def dedicate(self, stage: Stage) -> tuple[Step, TensorMap]:
        """Gives it over to a bound step's stage, whose sizes are fixed. The step keeps it alive."""


def refuse_overlap() -> NoReturn:
    raise ExecutionError(
        "this bound step is already running: it has one set of inputs and outputs, so bind a step "
        "for each thread, or call session.run, which any number of threads may share"
    )


def refuse_arguments() -> NoReturn:
    raise TypeError(
        'a bound step takes no feeds: write them into its arrays, as in step.inputs["x"][...] = x, '
        "and call step(); or call session.run(None, feeds)"
    )


def as_bound_step(step: Step) -> Step:
    """The step, with the checks that native code makes of a bound step's call."""
    permits = [None]

    def checked(*arguments: object) -> None:
        if arguments:
            refuse_arguments()
        try:
            del permits[0]
        except IndexError:
            refuse_overlap()
        try:
            step()
        finally:
            permits[:] = (None,)

    return checked


@contextmanager
def blaming(loop: Node | str | None) -> Iterator[None]:
    """What a loop collects or carries may outgrow the limit at any iteration."""
    try:
        yield
    except MemoryLimitError as error:
        if loop is None:
            raise
        raise MemoryLimitError(f"{loop}: {error}") from None
