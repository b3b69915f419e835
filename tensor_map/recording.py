"""Sizes that record what is done with them, so that one plan can be replayed for other sizes.

A `RecordedSize` acts as the integer that it holds. Arithmetic extends its recording. A comparison
adds a guard, which other sizes must meet too. Anything else (a `range`, a float, a hash, a NumPy
array) pins it: the guard is then that it has this very value. So code that knows nothing of all
this stays right, and only makes a new size plan again.

It is no subclass of `int`, because C code would then read its value unseen, with no guard.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, cast

import numpy as np

from tensor_map.dimensions import Expression, Recorded, Size, maximum, minimum, symbol

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": minimum,
    "max": maximum,
}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {"==": operator.eq, "<": operator.lt}

_active: ContextVar[Recording | None] = ContextVar("recording", default=None)


class Guard(NamedTuple):
    """`cause` is what was being planned. A guard that `pins` allows its size only one value."""

    condition: str
    cause: object
    pins: bool


class Replayed(NamedTuple):
    """What a recording's sizes are for some inputs: `values`, by each size's index."""

    token: object
    values: Sequence[int]

    def of(self, size: RecordedSize | int) -> int:
        if not isinstance(size, RecordedSize):
            return size
        return self.values[size.index] if size.token is self.token else size.value

    def of_each(self, sizes: Iterable[int]) -> tuple[int, ...]:
        return tuple([size if type(size) is int else self.of(size) for size in sizes])


class Recording:
    """Formulas and guards, in the order that they were met: a guard may protect a division.

    Only the thread's active recording records. To it, the sizes of any other are plain integers.
    """

    def __init__(self) -> None:
        self.cause: object = None
        self.guards: list[Guard] = []
        self.values: list[int] = []  # of each size, by index, as recorded
        self._token = object()  # sizes hold this and not the recording, so that there is no cycle
        self._inputs: list[str] = []
        self._statements: list[str] = []
        self._replay: Any = None  # from the inputs to all the values, or to a guard's index
        self._results: dict[Hashable, Any] = {}
        self._by_formula: dict[Expression, RecordedSize] = {}

    @contextmanager
    def active(self) -> Iterator[Recording]:
        """It records inside this block, and can be replayed after it."""
        token = _active.set(self)
        try:
            yield self
        finally:
            _active.reset(token)
        self._replay = self._compile() if self.is_template else None
        self._statements, self._results, self._by_formula = [], {}, {}

    def add_input(self, value: int) -> int:
        """A size that each replay is given, in the order of these calls."""
        size = self._new_size(value, symbol("n"))
        self._inputs.append(size.name)
        return cast("int", size)

    def keep_at_least(self, size: int, least: int) -> None:
        """Adds a guard that holds now."""
        self.answer("<", size, least)

    def fix(self, size: int) -> int:
        """Its value, with a guard that it stays so. Unlike a pin, this is no fault to report."""
        self.answer("==", size, value_of(size))
        return value_of(size)

    def index_of(self, size: object) -> int | None:
        """Its place in what a replay returns; None for a size that is the same in every replay."""
        if type(size) is RecordedSize and size.token is self._token:
            return size.index
        return None

    @property
    def is_template(self) -> bool:
        return bool(self._inputs)

    def as_recorded(self) -> Replayed:
        return Replayed(self._token, self.values)

    def replay(self, inputs: Sequence[int]) -> Replayed | Guard:
        """The sizes for other inputs, or the first guard that they fail."""
        outcome = self._replay(*inputs)
        return self.guards[outcome] if isinstance(outcome, int) else Replayed(self._token, outcome)

    def _compile(self) -> Any:
        """The source holds only our own names and integers: no text from a model."""
        names = "".join(f"n{index}, " for index in range(len(self.values)))
        body = [*self._statements, f"return ({names})"]
        source = f"def replay({', '.join(self._inputs)}):\n " + "\n ".join(body)
        namespace: dict[str, Any] = {}
        exec(source, {}, namespace)
        return namespace["replay"]

    def answer(self, sign: str, left: Any, right: Any, pins: bool = False) -> Any:
        """The result of arithmetic or of a comparison on two integers. Each is recorded once."""
        key = (sign, getattr(left, "key", left), getattr(right, "key", right))
        result = self._results.get(key)
        if result is None:
            operands = self._own(left), self._own(right)
            if sign in _COMPARISONS:
                result = self._compare(sign, *operands, pins)
            else:
                result = self._compute(sign, *operands)
            self._results[key] = result
        return result

    def _compare(
        self, sign: str, left: RecordedSize | int, right: RecordedSize | int, pins: bool
    ) -> bool:
        holds = _COMPARISONS[sign](value_of(left), value_of(right))
        if isinstance(_formula_of(left) - _formula_of(right), Expression):
            test = f"{_spelled(left)} {sign} {_spelled(right)}"
            self._guard(test if holds else f"not {test}", pins)
        return holds

    def _own(self, size: RecordedSize | int) -> RecordedSize | int:
        return int(value_of(size)) if self.index_of(size) is None else size

    def _compute(self, sign: str, left: RecordedSize | int, right: RecordedSize | int) -> Any:
        if sign in ("//", "%"):
            self.answer("==", right, 0)
        value = _ARITHMETIC[sign](value_of(left), value_of(right))
        formula = _ARITHMETIC[sign](_formula_of(left), _formula_of(right))
        if not isinstance(formula, Expression):
            return value
        if formula in self._by_formula:  # so that a model's layers share their sizes
            return self._by_formula[formula]
        size = self._new_size(value, formula)
        first, second = _spelled(left), _spelled(right)
        if sign in ("min", "max"):
            order = "<" if sign == "min" else ">"
            spelling = f"{first} if {first} {order} {second} else {second}"
        else:
            spelling = f"{first} {sign} {second}"
        self._statements.append(f"{size.name} = {spelling}")
        return size

    def _new_size(self, value: int, formula: Expression) -> RecordedSize:
        size = RecordedSize(value, formula, len(self.values), self._token)
        self.values.append(value)
        self._by_formula[formula] = size
        return size

    def _guard(self, condition: str, pins: bool) -> None:
        self._statements.append(f"if not ({condition}): return {len(self.guards)}")
        self.guards.append(Guard(condition, self.cause, pins))


def _arithmetic(sign: str, reflected: bool = False) -> Callable[[RecordedSize, Any], Any]:
    def method(size: RecordedSize, other: Any) -> Any:
        return _combine(sign, other, size) if reflected else _combine(sign, size, other)

    return method


def _on_pinned(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda size, *others: function(int(size), *others)


def _on_pinned_right(function: Callable[[Any, int], Any]) -> Callable[..., Any]:
    return lambda size, other: function(other, int(size))


class RecordedSize(Recorded):
    """Type annotations call it `int`, which is what it stands for."""

    __slots__ = ("index", "key", "name", "token", "value")

    def __init__(self, value: int, formula: Expression, index: int, token: object) -> None:
        self.value = value
        self.formula = formula
        self.index = index
        self.name = f"n{index}"
        self.token = token
        self.key = object()  # stands for it in a dict, since its own hash would pin it

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", reflected=True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", reflected=True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", reflected=True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", reflected=True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", reflected=True)

    def extreme(self, function: str, other: Any) -> Any:
        return _combine(function, self, other)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return self.extreme("max", -self)

    def __eq__(self, other: object) -> Any:
        return self is other or _compare("==", self, other)

    def __lt__(self, other: Any) -> Any:
        return _compare("<", self, other)

    def __gt__(self, other: Any) -> Any:
        return _compare("<", other, self)

    def __le__(self, other: Any) -> Any:
        return _compare("<", self, other + 1) if _is_integer(other) else int(self) <= other

    def __ge__(self, other: Any) -> Any:
        return _compare("<", other - 1, self) if _is_integer(other) else int(self) >= other

    def __bool__(self) -> bool:
        return not _compare("==", self, 0)

    def __index__(self) -> int:
        if (recording := _active.get()) is not None:
            recording.answer("==", self, self.value, pins=True)
        return self.value

    __int__ = __index__
    __float__, __hash__, __round__ = _on_pinned(float), _on_pinned(hash), _on_pinned(round)
    __truediv__, __rtruediv__ = _on_pinned(operator.truediv), _on_pinned_right(operator.truediv)
    __pow__, __rpow__ = _on_pinned(operator.pow), _on_pinned_right(operator.pow)
    __and__ = __rand__ = _on_pinned(operator.and_)
    __or__ = __ror__ = _on_pinned(operator.or_)
    __lshift__, __rshift__ = _on_pinned(operator.lshift), _on_pinned(operator.rshift)
    bit_length = _on_pinned(int.bit_length)

    def __repr__(self) -> str:
        """For messages alone: it adds no guard."""
        return str(self.value)


def is_recorded(size: object) -> bool:
    return type(size) is RecordedSize


def value_of(size: RecordedSize | int) -> int:
    """The integer that a size holds now, with no guard: only for a choice that is right for any."""
    return size.value if isinstance(size, RecordedSize) else size


def allows_shortcut(left: Any, right: Any) -> bool:
    """`left == right`, of sizes or shapes, for a shortcut whose long way serves equal ones too.

    Only a yes adds a guard, so sizes that later happen to be equal need no plan of their own.
    """
    if not isinstance(left, tuple | list):
        return value_of(left) == value_of(right) and bool(left == right)
    if list(map(value_of, left)) != list(map(value_of, right)):
        return False
    return list(left) == list(right)


_INTEGERS = (int, RecordedSize, np.integer)


def _is_integer(operand: object) -> bool:
    return isinstance(operand, _INTEGERS)


def _pinned(operand: Any) -> Any:
    return int(operand) if type(operand) is RecordedSize else operand


def _combine(sign: str, left: Any, right: Any) -> Any:
    recording = _active.get()
    if recording is not None and isinstance(left, _INTEGERS) and isinstance(right, _INTEGERS):
        return recording.answer(sign, left, right)
    if isinstance(left, Expression) or isinstance(right, Expression):
        return _ARITHMETIC[sign](_formula_of(left), _formula_of(right))
    return _ARITHMETIC[sign](_pinned(left), _pinned(right))


def _compare(sign: str, left: Any, right: Any) -> Any:
    recording = _active.get()
    if recording is not None and isinstance(left, _INTEGERS) and isinstance(right, _INTEGERS):
        return recording.answer(sign, left, right)
    if all(isinstance(one, int | float | np.number | RecordedSize) for one in (left, right)):
        return _COMPARISONS[sign](_pinned(left), _pinned(right))
    return NotImplemented


def _formula_of(size: Any) -> Size:
    return size.formula if type(size) is RecordedSize else cast("Size", size)


def _spelled(size: RecordedSize | int) -> str:
    return size.name if isinstance(size, RecordedSize) else f"({size:d})"
