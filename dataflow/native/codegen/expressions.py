"""Formulas that a lowering writes itself: `as_formula(lambda x, mean: x - mean)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dataflow.native.codegen.formulas import Formula, Term
from tensor_map.dtypes import DType


class Expression:
    """An operand of a formula, or a result in it. It has the operators of a kernel's `Value`."""

    def __init__(self, terms: list[Term], operands: int, position: int) -> None:
        self._terms, self._operands, self._position = terms, operands, position

    def apply(
        self, op_type: str, *others: Expression, settings: tuple[Any, ...] = ()
    ) -> Expression:
        """Any operator of `RULES`."""
        sources = tuple(one._position for one in (self, *others))
        self._terms.append(Term(op_type, sources, settings))
        return Expression(self._terms, self._operands, self._operands + len(self._terms) - 1)

    def astype(self, dtype: DType) -> Expression:
        return self.apply("Cast", settings=(dtype,))

    def where(self, if_true: Expression, if_false: Expression) -> Expression:
        return self.apply("Where", if_true, if_false)

    def power(self, exponent: Expression, known: float | None = None) -> Expression:
        """Give the exponent as `known` too, if it is one with a quick way, such as 2 or 0.5."""
        return self.apply("Pow", exponent, settings=(known,))

    def __abs__(self) -> Expression:
        return self.apply("Abs")

    def __add__(self, other: Expression) -> Expression:
        return self.apply("Add", other)

    def __sub__(self, other: Expression) -> Expression:
        return self.apply("Sub", other)

    def __mul__(self, other: Expression) -> Expression:
        return self.apply("Mul", other)

    def __truediv__(self, other: Expression) -> Expression:
        return self.apply("Div", other)

    def __lt__(self, other: Expression) -> Expression:
        return self.apply("Less", other)

    def __gt__(self, other: Expression) -> Expression:
        return self.apply("Greater", other)


def as_formula(compute: Callable[..., Expression], operands: int | None = None) -> Formula:
    """The last thing that `compute` computes. Give the count of `operands` if it takes `*some`."""
    terms: list[Term] = []
    count = compute.__code__.co_argcount if operands is None else operands
    compute(*(Expression(terms, count, position) for position in range(count)))
    return tuple(terms)
