"""The register tile: a few rows by a few vectors of sums, which every product is made of.

A tile knows neither where its factors lie nor how they are multiplied. Its caller writes the loop
over the terms, and gives the arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from llvmlite import ir

from dataflow.native.codegen.builder import Builder, Variable
from dataflow.native.codegen.target import Target
from dataflow.native.codegen.values import WORD, Pointer, Value
from dataflow.native.codegen.vector_math import multiply_add
from tensor_map.dtypes import DType

#: From a row's factor, a vector's factor and their sum so far, to the next sum.
Arithmetic: TypeAlias = Callable[[Any, Any, Value], Value]

TALLEST = 8  # rows; each takes a register for its pointer, and x86 has no more to spare
FEWEST_SUMS = 8  # that keep two multipliers busy
LONGEST_SUM = 256  # terms, after which a sum of floats starts again from zero to bound its drift


def tallest_tile(target: Target, vectors: int) -> int:
    """The rows that leave registers for one term's vectors, and for one row's factor."""
    return min((target.registers - vectors - 1) // vectors, TALLEST)


class RegisterTile:
    """Each of `height` rows starts as the vectors `starts`."""

    def __init__(
        self,
        k: Builder,
        height: int,
        starts: Sequence[Value],
        arithmetic: Arithmetic = multiply_add,
    ) -> None:
        self.rows = [[k.variable(start) for start in starts] for _ in range(height)]
        self.lanes = starts[0].lanes
        self._arithmetic = arithmetic

    @staticmethod
    def of_zeros(
        k: Builder, height: int, vectors: int, dtype: DType, arithmetic: Arithmetic = multiply_add
    ) -> RegisterTile:
        zero = k.constant(0, dtype, k.target.lanes(dtype))
        return RegisterTile(k, height, [zero] * vectors, arithmetic)

    @property
    def sums(self) -> list[Variable]:
        """Row by row."""
        return [total for row in self.rows for total in row]

    def add(
        self, lefts: Iterable[Any], rights: Sequence[Any], arithmetic: Arithmetic | None = None
    ) -> None:
        """One term: sums[row, vector] += lefts[row] * rights[vector].

        Give `lefts` lazily, so that each is loaded just before its use and they share a register.
        """
        for row, left in enumerate(lefts):
            self.add_to_row(row, left, rights, arithmetic)

    def add_to_row(
        self, row: int, left: Any, rights: Sequence[Any], arithmetic: Arithmetic | None = None
    ) -> None:
        """For windows that slide, where a factor serves only some rows."""
        if isinstance(left, Value) and left.lanes == 1:
            left = left.splat(self.lanes)
        for total, right in zip(self.rows[row], rights, strict=True):
            total.value = (arithmetic or self._arithmetic)(left, right, total.value)

    def store(self, rows: Iterable[Pointer]) -> None:
        """Each row's vectors side by side."""
        for start, totals in zip(rows, self.rows, strict=True):
            for number, total in enumerate(totals):
                (start + number * self.lanes).store(total.value)


def opaque(word: Value) -> Value:
    """The same word, of which LLVM knows nothing. It costs no instruction."""
    kind = ir.FunctionType(WORD, [WORD])
    return word.like(word.emit.asm(kind, "", "=r,0", [word.raw], side_effect=False))


def free_registers(k: Builder) -> None:
    """Before a tile's loop takes its pointers. What the outer loops hold goes to the stack.

    On x86, LLVM would keep some of that in registers, and reload the tile's pointers in each turn.
    """
    if k.target.triple.startswith("x86_64"):
        names = ["rax", "rbx", "rcx", "rdx", "rsi", "rdi", *(f"r{n}" for n in range(8, 16))]
        clobbers = ",".join(f"~{{{name}}}" for name in [*names, "memory"])
        k.emit.asm(ir.FunctionType(ir.VoidType(), []), "", clobbers, [], side_effect=True)


def count_on(counter: Variable, step: Value | int) -> None:
    """`counter += step`, in a tile's loop, which is written with the registers that it should use.

    LLVM would search for other counters. That takes a third of its time, and often finds worse.
    """
    counter.value = opaque(counter.value + step)


def load_vectors(start: Pointer, count: int, lanes: int) -> list[Value]:
    return [(start + number * lanes).load(lanes) for number in range(count)]


def elements_at(rows: Iterable[Pointer], index: Value | int) -> Iterator[Value]:
    """The `lefts` of one term."""
    return (row[index] for row in rows)
