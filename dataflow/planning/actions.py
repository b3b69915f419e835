"""What a stage does: operations, and the branches and loops around them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from nodes.node import Node
from tensor_map.memory.entries import Entry


class Reason(NamedTuple):
    """Why a step runs on NumPy, and what its user can do."""

    cause: str
    advice: str


@dataclass(slots=True, eq=False)
class Operation:
    """A node that costs a step. The native engine gives it `calls`, or says why it `declined`."""

    node: Node
    inputs: Sequence[Entry | None]
    outputs: Sequence[Entry | None]
    calls: Sequence[Any] | None = None
    scratch: Sequence[Entry] = ()
    declined: Reason | None = None
    kernels_overwrite: tuple[int, ...] = ()
    padded_columns: tuple[int, int] | None = None  # of a product: its own, and with its padding

    @property
    def overwritable(self) -> tuple[int, ...]:
        """The positions of the inputs that its step may write its first output over."""
        return self.kernels_overwrite if self.is_native else self.node.overwritable

    @property
    def is_native(self) -> bool:
        return self.calls is not None

    @property
    def entries(self) -> list[Entry]:
        return [one for one in (*self.inputs, *self.outputs, *self.scratch) if one is not None]


@dataclass(slots=True, eq=False)
class Branch:
    """An If whose arms are planned in place, and write the same outputs."""

    node: Node
    condition: Entry
    arms: tuple[list[Action], list[Action]]

    @property
    def is_native(self) -> bool:
        return all(action.is_native for arm in self.arms for action in arm)


@dataclass(slots=True, eq=False)
class Repeat:
    """A Loop or Scan that is planned in place: `while condition: body`.

    `filled` are the outputs of which each iteration writes a part.
    """

    node: Node
    condition: Entry
    body: list[Action]
    filled: Sequence[Entry]

    @property
    def is_native(self) -> bool:
        return all(action.is_native for action in self.body)


Action: TypeAlias = Operation | Branch | Repeat


def flatten(actions: Sequence[Action]) -> Iterator[Action]:
    for action in actions:
        yield action
        if isinstance(action, Branch):
            for arm in action.arms:
                yield from flatten(arm)
        elif isinstance(action, Repeat):
            yield from flatten(action.body)


def operations_in(actions: Sequence[Action]) -> list[Operation]:
    return [action for action in flatten(actions) if isinstance(action, Operation)]
