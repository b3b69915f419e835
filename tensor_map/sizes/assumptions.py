"""What shape rules take for granted about symbolic sizes, recorded so that a plan can check it.

On integers, every function here just states the fact. On symbolic sizes it takes the usual case
(two sizes that are broadcast together are equal) and records that in the active `Assumptions`.
Nothing is ever assumed about a size that depends on data, because no plan could check it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from tensor_map.dtypes import INT64, DType
from tensor_map.errors import ShapeError
from tensor_map.sizes.dimensions import (
    Expression,
    Shape,
    Size,
    Symbol,
    UndecidedError,
    depends_on_data,
    is_number,
    size_from_data,
    substitute,
)
from tensor_map.sizes.recording import allows_shortcut

_MODEST = 1 << 31

_active: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)


class Assumptions:
    def __init__(self) -> None:
        self.equal: set[tuple[Size, Size]] = set()
        self.not_negative: set[Size] = set()

    def __bool__(self) -> bool:
        return bool(self.equal or self.not_negative)

    @contextmanager
    def recording(self) -> Iterator[Assumptions]:
        token = _active.set(self)
        try:
            yield self
        finally:
            _active.reset(token)

    def hold(self, sizes: Mapping[Symbol, Size]) -> bool:
        try:
            return all(substitute(a - b, sizes) == 0 for a, b in self.equal) and all(
                substitute(size, sizes) >= 0 for size in self.not_negative
            )
        except (UndecidedError, ZeroDivisionError):
            return False


def _recorder(difference: Size) -> Assumptions:
    assumptions = _active.get()
    if assumptions is None or depends_on_data(difference):
        raise UndecidedError(str(difference))
    return assumptions


def assume_equal(left: Size, right: Size) -> bool:
    """Whether the sizes are equal; assumed so where that is open."""
    difference = left - right
    if not isinstance(difference, Expression):
        return difference == 0
    _recorder(difference).equal.add((left, right))
    return True


def assume_at_least(size: Size, bound: Size) -> bool:
    """Whether `size >= bound`; assumed so where that is open."""
    if is_number(size) and is_number(bound):  # a difference of recorded sizes might overflow
        return size >= bound
    difference = size - bound
    if not isinstance(difference, Expression):
        return difference >= 0
    _recorder(difference).not_negative.add(difference)
    return True


def assume_fits(size: Size, dtype: DType) -> bool:
    """Whether an element of this integer dtype holds `size`; assumed so where that is open.

    A polynomial with modest coefficients is taken to fit int64, with nothing recorded: nearly every
    model has some, and an assumption makes a session keep a fallback graph.
    """
    coefficients = size.terms.values() if isinstance(size, Expression) else ()
    if coefficients and dtype == INT64 and max(map(abs, coefficients)) < _MODEST:
        return True
    limits = np.iinfo(dtype)
    return assume_at_least(size, limits.min) and assume_at_least(limits.max, size)


def same_size(left: Size, right: Size, what: str) -> Size:
    """The size that both must be. `what` names them, in the plural, for the error."""
    if left == right:
        return left
    try:
        if not assume_equal(left, right):
            raise ShapeError(f"{what} differ: {left} and {right}")
    except UndecidedError:
        pass  # the plan checks again, with integers
    return right if isinstance(left, Expression) and not isinstance(right, Expression) else left


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape and shape is not result:
            padding = len(result) - len(shape)
            pairs = zip((1,) * -padding + result, (1,) * padding + shape, strict=True)
            try:
                result = tuple([_broadcast(left, right) for left, right in pairs])
            except ShapeError:
                listed = " and ".join(str(list(one)) for one in shapes)
                raise ShapeError(f"shapes {listed} cannot be broadcast together") from None
    return result


def _broadcast(left: Size, right: Size) -> Size:
    """In an order that puts no guard on a recorded size but the one that the answer needs."""
    if left is right or allows_shortcut(right, 1) or allows_shortcut(left, right):
        return left
    if allows_shortcut(left, 1):
        return right
    if not isinstance(left, Expression):
        return left if isinstance(right, Expression) else _broadcast_numbers(left, right)
    if not isinstance(right, Expression):
        return right
    try:
        return left if assume_equal(left, right) else size_from_data()
    except UndecidedError:
        return size_from_data()


def _broadcast_numbers(left: int, right: int) -> int:
    if left == right:
        return right if type(right) is int else left
    if right == 1:
        return left
    if left == 1:
        return right
    raise ShapeError
