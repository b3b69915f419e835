"""Sizes that record what is done with them, so that one plan serves other sizes too.

A `RecordedSize` acts as the integer that it holds. Arithmetic extends its recording. A comparison
adds a guard, which other sizes must meet too. Anything else (a `range`, a float, a hash, a NumPy
array) pins it: the guard is then that it has this very value. So code that knows nothing of all
this stays right, and only makes a new size plan again.

Every choice in a plan follows from formulas and guards, so sizes that meet a plan's guards would
have made the same plan themselves, but for views in place of copies. That is why no result depends
on which sizes came first.

It is no subclass of `int`, because C code would then read its value unseen, with no guard.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, cast

import numpy as np

from tensor_map.sizes.dimensions import (
    Expression,
    Recorded,
    Size,
    depends_on_data,
    maximum,
    minimum,
    symbol,
)
from tensor_map.sizes.facts import Facts
from tensor_map.sizes.size_program import LEAST, MOST, Instruction, Opcode, SizeProgram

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
_OPCODES = dict(zip(_ARITHMETIC, Opcode, strict=False))
#: For a comparison that does not hold, and for one that does.
_GUARDS = {"==": (Opcode.UNEQUAL, Opcode.EQUAL), "<": (Opcode.NOT_LESS, Opcode.LESS)}

_active: ContextVar[Recording | None] = ContextVar("recording", default=None)


class Guard(NamedTuple):
    """`cause` is what was being planned. A guard that `pins` allows its size only one value."""

    condition: str
    cause: object
    pins: bool


_OVERFLOW = Guard("every size fits in 64 bits", None, False)


class Replayed(NamedTuple):
    """What a recording's sizes are for some inputs: `values`, by each size's register."""

    token: object
    values: Sequence[int]

    def of(self, size: RecordedSize | int) -> int:
        if not isinstance(size, RecordedSize):
            return size
        return self.values[size.register] if size.token is self.token else size.value

    def of_each(self, sizes: Iterable[int]) -> tuple[int, ...]:
        return tuple([size if type(size) is int else self.of(size) for size in sizes])


class Recording:
    """Writes a `program` of formulas and guards, in the order that they are met.

    Only the thread's active recording records. To it, the sizes of any other are plain integers.
    """

    def __init__(self) -> None:
        self.cause: object = None
        self.program = SizeProgram()
        self.guards: dict[int, Guard] = {}  # by position in the program
        self.values: list[int] = []  # of each size, by register, as recorded
        self.token = object()  # sizes hold this and not the recording, so that there is no cycle
        self._facts = Facts()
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
        self._facts, self._results, self._by_formula = Facts(), {}, {}

    def add_input(self, value: int, least: int | None = None, from_data: bool = False) -> int:
        """A size that each replay is given. No guard checks `least`: the caller vouches for it."""
        size = self._new_size(value, symbol("n", from_data=from_data))
        if least is not None:
            self._facts.learn_at_least(size.formula, least)
        return cast("int", size)

    def fix(self, size: int) -> int:
        """Its value, with a guard that it stays so. Unlike a pin, this is no fault to report."""
        self.answer("==", size, value_of(size))
        return value_of(size)

    def owns(self, size: object) -> bool:
        """Whether a replay may give it another value."""
        return type(size) is RecordedSize and size.token is self.token

    def register_of(self, size: RecordedSize | int) -> int:
        if self.owns(size):
            return cast("RecordedSize", size).register
        return self.program.register_for(int(value_of(size)))

    def as_recorded(self) -> Replayed:
        return Replayed(self.token, self.values)

    def replay(self, given: Mapping[int, int]) -> Replayed | Guard:
        """The sizes for other inputs, given by register, or the first guard that they fail."""
        outcome = self.program.run(given)
        if isinstance(outcome, int):
            return self.guards.get(outcome, _OVERFLOW)
        return Replayed(self.token, outcome)

    def answer(self, sign: str, left: Any, right: Any, pins: bool = False) -> Any:
        """The result of arithmetic or of a comparison on two integers. Each is recorded once."""
        key = _key(sign, left, right)
        result = self._results.get(key)
        if result is None:
            operands = self._own(left), self._own(right)
            if sign in _COMPARISONS:
                result = self._compare(sign, *operands, pins)
            else:
                result = self._compute(sign, *operands)
            self._results[key] = result
        return result

    def proves_equal(self, left: Any, right: Any) -> bool:
        """Whether the formulas and the guards so far leave no other choice. It adds no guard."""
        if self._results.get(_key("==", left, right)) or self._results.get(_key("==", right, left)):
            return True
        return self._difference(self._own(left), self._own(right)) == 0

    def require_equal(self, size: int, wanted: int) -> None:
        """A guard that holds now, and that proves nothing to later questions."""
        if (key := _key("required", size, wanted)) not in self._results:
            self._results[key] = True
            guard = Guard(f"{_spelled(size)} == {wanted}", self.cause, pins=False)
            self.guards[len(self.program.instructions)] = guard
            self._add(Opcode.EQUAL, size, wanted)

    def _own(self, size: RecordedSize | int) -> RecordedSize | int:
        return size if self.owns(size) else int(value_of(size))

    def _difference(self, left: RecordedSize | int, right: RecordedSize | int) -> Size:
        return self._facts.simplest(_formula_of(left) - _formula_of(right))

    def _compare(
        self, sign: str, left: RecordedSize | int, right: RecordedSize | int, pins: bool
    ) -> bool:
        holds = _COMPARISONS[sign](value_of(left), value_of(right))
        difference, facts = self._difference(left, right), self._facts
        if not isinstance(difference, Expression) or not _fit_in_words(left, right):
            return holds
        above, below = facts.least(difference), facts.least(-difference)
        if below > 0 or above > 0 or (sign == "<" and above == 0):
            return holds
        test = f"{_spelled(left)} {sign} {_spelled(right)}"
        guard = Guard(test if holds else f"not {test}", self.cause, pins)
        self.guards[len(self.program.instructions)] = guard
        self._add(_GUARDS[sign][holds], left, right)
        if sign == "<":
            facts.learn_at_least(-difference if holds else difference, int(holds))
        elif holds:
            facts.learn_zero(difference)
        elif 0 in (above, below):
            facts.learn_at_least(difference if above == 0 else -difference, 1)
        return holds

    def _compute(self, sign: str, left: RecordedSize | int, right: RecordedSize | int) -> Any:
        if sign in ("//", "%"):
            self.answer("==", right, 0)
        value = _ARITHMETIC[sign](value_of(left), value_of(right))
        if sign in ("min", "max") and (order := self._proven_order(left, right)):
            return order[sign == "max"]
        simplest = self._facts.simplest
        operands = simplest(_formula_of(left)), simplest(_formula_of(right))
        formula = simplest(_ARITHMETIC[sign](*operands))
        if not isinstance(formula, Expression):
            return value
        if formula in self._by_formula:  # so that a model's layers share their sizes
            return self._by_formula[formula]
        if not _fit_in_words(left, right, value):
            return _ARITHMETIC[sign](int(left), int(right))
        size = self._new_size(value, formula)
        self._add(_OPCODES[sign], left, right, size.register)
        return size

    def _proven_order(self, left: Any, right: Any) -> tuple[Any, Any] | None:
        """The lesser and the greater, where that is so for all inputs."""
        if _is_beyond(right, MOST) or _is_beyond(left, LEAST):
            return left, right
        if _is_beyond(left, MOST) or _is_beyond(right, LEAST):
            return right, left
        difference = self._difference(left, right)
        if self._facts.least(difference) >= 0:
            return right, left
        return (left, right) if self._facts.least(-difference) >= 0 else None

    def _new_size(self, value: int, formula: Expression) -> RecordedSize:
        size = RecordedSize(value, formula, self.program.new_register(), self.token)
        self.values.append(value)
        self._by_formula[formula] = size
        return size

    def _add(self, opcode: Opcode, left: Any, right: Any, result: int = 0) -> None:
        operands = self.register_of(left), self.register_of(right)
        self.program.instructions.append(Instruction(opcode, *operands, result))


def _key(sign: str, left: Any, right: Any) -> Hashable:
    return sign, getattr(left, "key", left), getattr(right, "key", right)


def _fit_in_words(*sizes: RecordedSize | int) -> bool:
    """Every recorded size does, so a comparison with an integer that does not needs no guard."""
    return all(LEAST <= value_of(size) <= MOST for size in sizes)


def _is_beyond(size: RecordedSize | int, end: int) -> bool:
    """Whether it is a plain integer at or past that end of int64."""
    return type(size) is int and (size >= end if end > 0 else size <= end)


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

    __slots__ = ("key", "register", "token", "value")

    def __init__(self, value: int, formula: Expression, register: int, token: object) -> None:
        self.value = value
        self.formula = formula
        self.register = register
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
        return not _compare("<", other, self) if _is_integer(other) else int(self) <= other

    def __ge__(self, other: Any) -> Any:
        return not _compare("<", self, other) if _is_integer(other) else int(self) >= other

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
    """The integer that a size holds now, with no guard: only for a choice that changes no bit."""
    return size.value if isinstance(size, RecordedSize) else size


def allows_shortcut(left: Any, right: Any) -> bool:
    """Whether sizes or shapes are equal for all of a plan's inputs. It adds no guard.

    It is for a shortcut whose long way serves equal sizes too, so that sizes that only happen to
    be equal need no plan of their own.
    """
    if isinstance(left, tuple | list):
        return len(left) == len(right) and all(map(allows_shortcut, left, right))
    if left is right:
        return True
    if value_of(left) != value_of(right):
        return False
    recording = _active.get()
    return recording is None or recording.proves_equal(left, right)


def allows_view(size: int, wanted: int) -> bool:
    """Whether a size is the one at which a node is a view and not a copy, which changes no bit.

    So this alone may look at a value. Only a yes adds a guard, and no other choice learns of it.
    A size that follows the data gets no yes by chance, since it differs from call to call.
    """
    if allows_shortcut(size, wanted):
        return True
    recording = _active.get()
    if recording is None or value_of(size) != wanted or depends_on_data(_formula_of(size)):
        return False
    recording.require_equal(size, wanted)
    return True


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
    return f"n{size.register}" if isinstance(size, RecordedSize) else str(size)
