"""Formulas that a lowering writes itself: `as_formula(lambda x, mean: x - mean)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dataflow.native.codegen.formulas import Formula, Term
from tensor_map.dtypes import DType


class Traced:
    """An operand of a formula, or a result in it. It has the operators of a kernel's `Value`."""

    def __init__(self, terms: list[Term], operands: int, position: int) -> None:
        self._terms, self._operands, self._position = terms, operands, position

    def apply(self, op_type: str, *others: Traced, settings: tuple[Any, ...] = ()) -> Traced:
        """Any operator of `RULES`."""
        sources = tuple(one._position for one in (self, *others))
        self._terms.append(Term(op_type, sources, settings))
        return Traced(self._terms, self._operands, self._operands + len(self._terms) - 1)

    def astype(self, dtype: DType) -> Traced:
        return self.apply("Cast", settings=(dtype,))

    def where(self, if_true: Traced, if_false: Traced) -> Traced:
        return self.apply("Where", if_true, if_false)

    def power(self, exponent: Traced, known: float | None = None) -> Traced:
        """Give the exponent as `known` too, if it is one with a quick way, such as 2 or 0.5."""
        return self.apply("Pow", exponent, settings=(known,))

    def __abs__(self) -> Traced:
        return self.apply("Abs")

    def __add__(self, other: Traced) -> Traced:
        return self.apply("Add", other)

    def __sub__(self, other: Traced) -> Traced:
        return self.apply("Sub", other)

    def __mul__(self, other: Traced) -> Traced:
        return self.apply("Mul", other)

    def __truediv__(self, other: Traced) -> Traced:
        return self.apply("Div", other)

    def __lt__(self, other: Traced) -> Traced:
        return self.apply("Less", other)

    def __gt__(self, other: Traced) -> Traced:
        return self.apply("Greater", other)


def as_formula(compute: Callable[..., Traced], operands: int | None = None) -> Formula:
    """The last thing that `compute` computes. Give the count of `operands` if it takes `*some`."""
    terms: list[Term] = []
    count = compute.__code__.co_argcount if operands is None else operands
    compute(*(Traced(terms, count, position) for position in range(count)))
    return tuple(terms)
