"""Sizes that are integers or polynomials over named symbols, such as `2*seq + 1`.

Arithmetic works on both alike. `==` compares spellings, so it proves equality and never
inequality. Ordering a symbolic size, or using it as an integer, raises `UndecidedError`.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, TypeAlias, TypeGuard, TypeVar, cast, overload

Number = TypeVar("Number")

_LONGEST_SPELLING = 400  # characters; without a bound, long chains take exponential time
_serials = itertools.count()


class UndecidedError(Exception):
    """The answer depends on a size that is still symbolic."""


class Symbol:
    """One unknown size. Its name is only for printing: two symbols never equal each other."""

    def __init__(self, name: str, *, from_data: bool = False) -> None:
        self.name = name
        self.from_data = from_data
        self.serial = next(_serials)

    def __str__(self) -> str:
        return self.name

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Serials order the factors of a product, so later symbols here get later ones."""
        global _serials
        vars(self).update(state)
        _serials = itertools.count(max(next(_serials), self.serial + 1))


class SizeFunction:
    """A part of a size that no polynomial can say. Treat it as immutable.

    These nest deeply, so each works out its hash and its spelling once.
    """

    __slots__ = ("_hash", "_parts", "_spelling", "function", "left", "right")

    def __init__(self, function: str, left: Size, right: Size) -> None:
        self.function, self.left, self.right = self._parts = (function, left, right)
        self._hash = hash(self._parts)
        if function == "//":
            self._spelling = f"{_as_operand(left)}//{_as_operand(right)}"
        else:
            self._spelling = f"{function}({left}, {right})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SizeFunction) and self._parts == other._parts

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return SizeFunction, self._parts  # a copy has other symbols, and so another hash

    def __str__(self) -> str:
        return self._spelling


def _as_operand(size: Size) -> str:
    spelling = str(size)
    return spelling if spelling.replace("_", "").isalnum() else f"({spelling})"


def _is_one_word(factor: Factor) -> bool:
    """Exporters give sizes such names as `past + seq`, which a product must put in parentheses."""
    return isinstance(factor, Symbol) and set(factor.name).isdisjoint("+-*/% ")


_EXTREMES: dict[str, Callable[[int, int], int]] = {"min": min, "max": max}

Factor: TypeAlias = Symbol | SizeFunction
Product: TypeAlias = tuple[Factor, ...]


class Expression:
    """A sum of products of factors, with integer coefficients. Never a plain constant."""

    __slots__ = ("terms",)

    def __init__(self, terms: dict[Product, int]) -> None:
        self.terms = terms

    def __add__(self, other: Size) -> Size:
        terms = dict(self.terms)
        for product, coefficient in _terms(other).items():
            terms[product] = terms.get(product, 0) + coefficient
        return _simplest(terms)

    def __mul__(self, other: Size) -> Size:
        terms: dict[Product, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), _terms(other).items()):
            product = tuple(sorted(left + right, key=_order))
            terms[product] = terms.get(product, 0) + a * b
        return _simplest(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _divide(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: int) -> Size:
        return other - other // self * self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_factors_in_order, (list(self.terms.items()),)

    def _undecided(self, *_: object) -> NoReturn:
        raise UndecidedError(str(self))

    __lt__ = __le__ = __gt__ = __ge__ = __truediv__ = __rtruediv__ = _undecided
    __bool__ = __index__ = __int__ = __float__ = _undecided

    def __repr__(self) -> str:
        parts = []
        for product, coefficient in sorted(self.terms.items(), key=lambda term: -len(term[0])):
            words = [str(abs(coefficient))] if abs(coefficient) != 1 or not product else []
            alone = len(product) == 1 and coefficient == 1
            words += [str(f) if alone or _is_one_word(f) else f"({f})" for f in product]
            parts.append(("-" if coefficient < 0 else "+") + "*".join(words))
        return "".join(parts).removeprefix("+")


class Recorded:
    """An integer that also has a `formula`. `recording.py` has the rest of it."""

    __slots__ = ("formula",)
    formula: Expression

    def extreme(self, function: str, other: Any) -> Any:
        raise NotImplementedError


Size: TypeAlias = int | Expression
Shape: TypeAlias = tuple[Size, ...]


def symbol(name: str, *, from_data: bool = False) -> Expression:
    return Expression({(Symbol(name, from_data=from_data),): 1})


def size_from_data() -> Expression:
    """A new size that only running the model can tell."""
    return symbol("?", from_data=True)


def is_number(size: Size) -> TypeGuard[int]:
    """Whether a size is known, as a plain or a recorded integer. `isinstance` misses the second."""
    return not isinstance(size, Expression)


def as_symbol(size: Size) -> Symbol | None:
    """The symbol that `size` is, if it is nothing more."""
    if isinstance(size, Expression) and len(size.terms) == 1:
        ((product, coefficient),) = size.terms.items()
        if coefficient == 1 and len(product) == 1 and isinstance(product[0], Symbol):
            return product[0]
    return None


def symbols_in(size: Size) -> Iterator[Symbol]:
    if not isinstance(size, Expression):
        return
    for factor in itertools.chain.from_iterable(size.terms):
        if isinstance(factor, Symbol):
            yield factor
        else:
            yield from symbols_in(factor.left)
            yield from symbols_in(factor.right)


def depends_on_data(size: Size) -> bool:
    return any(one.from_data for one in symbols_in(size))


def substitute(size: Size, sizes: Mapping[Symbol, Size]) -> Size:
    """`size` with the given symbols replaced: an integer once all of them are."""
    if not isinstance(size, Expression):
        return size
    total: Size = 0
    for product, coefficient in size.terms.items():
        term: Size = coefficient
        for factor in product:
            if isinstance(factor, SizeFunction):
                left, right = substitute(factor.left, sizes), substitute(factor.right, sizes)
                term *= applied(factor.function, left, right)
            else:
                term *= sizes[factor] if factor in sizes else Expression({(factor,): 1})
        total += term
    return total


def applied(function: str, left: Size, right: Size) -> Size:
    """What a `SizeFunction` of that name makes of these sizes."""
    result: Size = left // right if function == "//" else _extreme(function, left, right)
    return result


@overload
def minimum(left: int, right: int) -> int: ...
@overload
def minimum(left: Size, right: Size) -> Size: ...
def minimum(left: Size, right: Size) -> Any:
    """Unlike `min`, it takes symbolic sizes, and puts no guard on recorded ones."""
    return _extreme("min", left, right)


@overload
def maximum(left: int, right: int) -> int: ...
@overload
def maximum(left: Size, right: Size) -> Size: ...
def maximum(left: Size, right: Size) -> Any:
    return _extreme("max", left, right)


def ceiling_divide(numerator: Number, denominator: Number | int) -> Number:
    """For a positive denominator. It takes sizes of every kind, arrays and a kernel's values."""
    total: Any = numerator
    return cast("Number", (total + denominator - 1) // denominator)


def round_up(number: Number, unit: Number | int) -> Number:
    """The least multiple of a positive `unit` that is not below `number`."""
    units: Any = ceiling_divide(number, unit)
    return cast("Number", units * unit)


def product_of(sizes: Shape | list[Size]) -> Size:
    return math.prod(sizes)


def _extreme(function: str, left: Any, right: Any) -> Any:
    if isinstance(left, Recorded):
        return left.extreme(function, right)
    if isinstance(right, Recorded):
        return right.extreme(function, left)
    difference = left - right
    if isinstance(difference, Expression):
        return _function_of(function, left, right)
    return right + _EXTREMES[function](difference, 0)


def _function_of(function: str, left: Size, right: Size) -> Size:
    factor = SizeFunction(function, left, right)
    if len(str(factor)) > _LONGEST_SPELLING:
        return size_from_data()
    return Expression({(factor,): 1})


def _divide(numerator: Size, denominator: Size) -> Size:
    if numerator == denominator:
        return 1
    if denominator == 0:
        raise ZeroDivisionError("a size is divided by zero")
    if len(_terms(denominator)) > 1:
        return _function_of("//", numerator, denominator)
    ((divisor, scale),) = _terms(denominator).items()
    whole: dict[Product, int] = {}
    rest: dict[Product, int] = {}
    for product, coefficient in _terms(numerator).items():
        remaining = _without(product, divisor)
        if remaining is not None and coefficient % scale == 0:
            whole[remaining] = coefficient // scale
        else:
            rest[product] = coefficient
    remainder = _simplest(rest)
    if isinstance(remainder, int) and (not divisor or remainder == 0):
        return _simplest(whole) + remainder // scale
    return _simplest(whole) + _function_of("//", remainder, denominator)


def _without(product: Product, divisor: Product) -> Product | None:
    remaining = list(product)
    for factor in divisor:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)


def _terms(size: Size | Recorded) -> dict[Product, int]:
    if isinstance(size, Recorded):
        return size.formula.terms
    if isinstance(size, Expression):
        return size.terms
    if isinstance(size, float):
        raise UndecidedError("a symbolic size is scaled by a float")
    return {(): operator.index(size)}


def _simplest(terms: dict[Product, int]) -> Size:
    terms = {product: coefficient for product, coefficient in terms.items() if coefficient}
    return Expression(terms) if any(terms) else terms.get((), 0)


def _with_factors_in_order(terms: list[tuple[Product, int]]) -> Expression:
    """A copy's functions have other hashes."""
    return Expression({tuple(sorted(product, key=_order)): scale for product, scale in terms})


def _order(factor: Factor) -> tuple[int, int]:
    return (0, factor.serial) if isinstance(factor, Symbol) else (1, hash(factor))
