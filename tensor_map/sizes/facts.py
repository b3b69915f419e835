"""What the guards so far prove about formulas, so that no later guard need say it again."""

from __future__ import annotations

import math

from tensor_map.sizes.dimensions import (
    Expression,
    Factor,
    Size,
    SizeFunction,
    Symbol,
    applied,
    symbols_in,
)


class Facts:
    """Every answer follows from formulas alone, and none from the sizes being planned for."""

    def __init__(self) -> None:
        #: No symbol occurs in its own replacement, and a function's is an integer. So none recurs.
        self._replacements: dict[Factor, Size] = {}
        self._replaced: dict[Factor, Size | None] = {}  # a memo; None where nothing changes
        self._zeros: set[Size] = set()  # the other formulas that are known to be zero
        self._least: dict[Factor, int] = {}

    def learn_zero(self, formula: Size) -> None:
        formula = self.simplest(formula)
        if not isinstance(formula, Expression):
            return
        solved = _solve(formula)
        if solved is None:
            self._zeros |= {formula, -formula}
            return
        factor, replacement = solved
        self._replacements[factor] = replacement
        self._replaced.clear()
        if factor in self._least:
            self.learn_at_least(replacement, self._least[factor])
        earlier, self._zeros = self._zeros, set()
        self._zeros = {self.simplest(zero) for zero in earlier} - {0}

    def learn_at_least(self, formula: Size, bound: int) -> None:
        """It keeps only bounds on a multiple of one factor."""
        if not isinstance(formula, Expression):
            return
        terms = [term for term in formula.terms.items() if term[0]]
        (product, coefficient), *others = terms
        if not others and len(product) == 1 and coefficient > 0:
            least = -((formula.terms.get((), 0) - bound) // coefficient)
            self._least[product[0]] = max(least, self._least.get(product[0], least))

    def simplest(self, formula: Size) -> Size:
        """An equal formula, without the factors that are known to equal something else."""
        if not isinstance(formula, Expression):
            return formula
        if self._replacements and self._changes(formula):
            formula = sum(
                coefficient * math.prod(map(self._formula_for, product))
                for product, coefficient in formula.terms.items()
            )
        return 0 if self._zeros and formula in self._zeros else formula

    def least(self, formula: Size) -> float:
        """A bound that a simplest formula is never under; minus infinity if none is known."""
        if not isinstance(formula, Expression):
            return formula
        total = 0
        for product, coefficient in formula.terms.items():
            if product and coefficient < 0:
                return -math.inf
            for factor in product:
                least = self._least_of(factor)
                if least == -math.inf or (least < 0 and len(product) > 1):
                    return -math.inf
                coefficient *= int(least)
            total += coefficient
        return total

    def _least_of(self, factor: Factor) -> float:
        learnt = self._least.get(factor, -math.inf)
        if isinstance(factor, Symbol):
            return learnt
        left = self.least(factor.left)
        if factor.function == "min":
            return max(learnt, min(left, self.least(factor.right)))
        if factor.function == "max":
            return max(learnt, left, self.least(factor.right))
        if left == -math.inf or isinstance(factor.right, Expression) or factor.right < 1:
            return learnt
        return max(learnt, left // factor.right)

    def _changes(self, formula: Size) -> bool:
        products = formula.terms if isinstance(formula, Expression) else ()
        return any(self._replacement(one) is not None for product in products for one in product)

    def _formula_for(self, factor: Factor) -> Size:
        replacement = self._replacement(factor)
        return Expression({(factor,): 1}) if replacement is None else replacement

    def _replacement(self, factor: Factor) -> Size | None:
        if factor not in self._replaced:
            found: Size | None = None
            if factor in self._replacements:
                found = self.simplest(self._replacements[factor])
            elif isinstance(factor, SizeFunction) and self._changes_inside(factor):
                left, right = self.simplest(factor.left), self.simplest(factor.right)
                found = self.simplest(applied(factor.function, left, right))
            self._replaced[factor] = found
        return self._replaced[factor]

    def _changes_inside(self, function: SizeFunction) -> bool:
        return self._changes(function.left) or self._changes(function.right)


def _solve(zero: Expression) -> tuple[Factor, Size] | None:
    """A factor, and what it equals if the formula is zero. Of several symbols, the latest."""
    constant = zero.terms.get((), 0)
    lone = {product[0]: scale for product, scale in zero.terms.items() if len(product) == 1}
    if len(lone) == 1 and len(zero.terms) == 1 + bool(constant):
        ((factor, scale),) = lone.items()
        return factor, -constant // scale
    symbols = [one for one in lone if isinstance(one, Symbol) and abs(lone[one]) == 1]
    for one in sorted(symbols, key=lambda one: -one.serial):
        rest = Expression({(one,): 1}) - zero * lone[one]
        if one not in symbols_in(rest):
            return one, rest
    return None
