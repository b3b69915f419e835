"""A stage as plain data, and the copy of it that a workspace fills in with addresses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dataflow.machine import kinds
from dataflow.machine.symbols import kernel_address
from dataflow.machine.words import Header
from tensor_map.dtypes import INT64, Array
from tensor_map.memory.allocation import address_of
from tensor_map.process.deferred import Deferred

if TYPE_CHECKING:
    from dataflow.planning.actions import Operation
    from tensor_map.memory.layout import ArenaPlan


class KindOf(NamedTuple):
    """Refers to the word for a dtype, or for the spec of a value that is no tensor."""

    kind: Any


class Steps(NamedTuple):
    """Some of a stage's operations, in numbered groups, with all that it takes to bind them."""

    operations: Mapping[int, Sequence[Operation]]
    arena: ArenaPlan
    token: object  # of the recording


@dataclass(eq=False)
class Table:
    """It holds no address. Linking adds `referents[which[n]]`'s to the word at `positions[n]`.

    A referent is a kernel's symbol, an array, a dtype or a `KindOf`.
    """

    words: Array
    positions: Array
    which: Array
    referents: Sequence[Any]
    slot_count: int
    python_steps: Deferred[Steps]  # by their index
    kernel_steps: Deferred[Steps]  # by the position of each call, to say why it failed
    loop: str | None  # the Loop that it begins inside


class LinkedTable:
    """One workspace's copy. Native code patches it for each size that it runs at."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.words = table.words.copy()
        self.address = address_of(self.words)
        self.python_steps: list[Any] = []
        found = np.array(list(map(_address_of_referent, table.referents)), INT64)
        self.words[table.positions] += found[table.which]
        self.words[Header.SELF], self.words[Header.STEPS] = self.address, id(self.python_steps)

    @property
    def sizes(self) -> list[int]:
        """By register, as it last worked them out."""
        sizes: list[int] = self.words[self.words[Header.REGISTERS] :].tolist()
        return sizes

    def need(self, field: int) -> int:
        """The value of the register that the field names."""
        return int(self.words[self.words[Header.REGISTERS] + self.words[field]])

    def patch(self, arena: int, objects: int) -> None:
        """As native code would, for a table whose sizes are all constants."""
        words = self.words
        words[Header.ARENA], words[Header.OBJECTS] = arena, objects
        patches = words[words[Header.PATCHES] : words[Header.CONSTANTS]]
        positions, registers, bases = patches.reshape(-1, 3).T
        words[positions] = words[words[Header.REGISTERS] + registers] + words[bases]


def _address_of_referent(referent: Any) -> int:
    if isinstance(referent, str):
        return kernel_address(referent)
    if isinstance(referent, np.ndarray):
        return _address_of_array(referent)
    if isinstance(referent, KindOf):
        return kinds.word_for(referent.kind)
    return id(kinds.usual(referent))


def _address_of_array(array: Array) -> int:
    """Tests put a copy between guard pages here."""
    return address_of(array)
