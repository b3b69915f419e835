"""What a recording leaves: integer instructions that compute a plan's sizes and check its guards.

The native engine interprets the same instructions, so both must agree on every rule here.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

LEAST, MOST = -(1 << 63), (1 << 63) - 1


class Opcode(enum.IntEnum):
    """Arithmetic is Python's, and a result that int64 cannot hold fails like a guard."""

    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3
    REMAINDER = 4
    MINIMUM = 5
    MAXIMUM = 6
    # The guards, which have no result.
    EQUAL = 7
    UNEQUAL = 8
    LESS = 9
    NOT_LESS = 10


_FUNCTIONS: Sequence[Callable[[int, int], int]] = (
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    operator.mod,
    min,
    max,
    operator.eq,
    operator.ne,
    operator.lt,
    operator.ge,
)


class Instruction(NamedTuple):
    """Its operands and its result are registers."""

    opcode: Opcode
    left: int
    right: int
    result: int = 0


class SizeProgram:
    """Each size has a register, from 0 up. Each constant has one too, from -1 down.

    The instructions run in order, since a guard may be what protects a division.
    """

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.size_count = 0
        self._constants: dict[int, int] = {}  # each one's register

    @property
    def constants(self) -> list[int]:
        """In the order of their registers, which ends with -1."""
        return list(reversed(self._constants))

    def new_register(self) -> int:
        self.size_count += 1
        return self.size_count - 1

    def register_for(self, constant: int) -> int:
        return self._constants.setdefault(constant, ~len(self._constants))

    def run(self, given: Mapping[int, int]) -> list[int] | int:
        """All the sizes, from those given by register; or the position of the guard that fails."""
        registers = [0] * self.size_count + self.constants
        for register, value in given.items():
            registers[register] = value
        for position, (opcode, left, right, result) in enumerate(self.instructions):
            outcome = _FUNCTIONS[opcode](registers[left], registers[right])
            if opcode >= Opcode.EQUAL:
                if not outcome:
                    return position
            elif LEAST <= outcome <= MOST:
                registers[result] = outcome
            else:
                return position
        return registers[: self.size_count]
