"""Numbers, vectors and pointers inside a kernel, with Python's operators on them."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from tensor_map.dtypes import BOOL, INT16, INT32, INT64, UINT8, DType
from tensor_map.narrow_dtypes import HALVES

WORD = ir.IntType(64)
POINTER = ir.PointerType()

Operand: TypeAlias = "Value | int | float"


@cache
def type_of(dtype: DType, lanes: int = 1) -> Any:
    """Floats of 16 bits are held as their bits. `halves.convert` is all that computes with them."""
    if _is_computed_float(dtype):
        element = {4: ir.FloatType, 8: ir.DoubleType}[dtype.itemsize]()
    else:
        element = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def _is_computed_float(dtype: DType) -> bool:
    return dtype.kind == "f" and dtype.itemsize > 2


def constant(emit: Any, number: Any, dtype: DType, lanes: int = 1) -> Value:
    """`number` in every lane, or a list with one for each."""
    numbers = tuple(number) if isinstance(number, list) else (number,)
    return Value(emit, _constant(numbers, dtype, lanes, repr(number)), dtype, lanes)


@lru_cache(maxsize=1024)  # llvmlite is slow to spell one; `spelling` tells -0.0 from 0.0
def _constant(numbers: tuple[Any, ...], dtype: DType, lanes: int, spelling: str) -> Any:
    with np.errstate(over="ignore"):
        if dtype in HALVES:
            exact = np.array(numbers, dtype).view(INT16).tolist()
        else:
            exact = [float(dtype.type(n)) if dtype.kind == "f" else int(n) for n in numbers]
    kind = type_of(dtype, lanes)
    return ir.Constant(kind, exact if len(exact) > 1 else exact[0])  # which it repeats itself


def intrinsic(emit: Any, name: str, result: Any, *arguments: Any) -> Any:
    function = emit.module.globals.get(name) or ir.Function(
        emit.module, ir.FunctionType(result, [argument.type for argument in arguments]), name
    )
    return emit.call(function, arguments)


class Value:
    """A scalar or a vector. Beside a vector, a scalar or a Python number fills every lane.

    Integer `//` and `%` round toward zero, and must never meet a zero divisor.
    """

    __slots__ = ("dtype", "emit", "lanes", "raw")

    def __init__(self, emit: Any, raw: Any, dtype: DType, lanes: int = 1) -> None:
        self.emit = emit
        self.raw = raw
        self.dtype = dtype
        self.lanes = lanes

    @property
    def suffix(self) -> str:
        """How an intrinsic's name spells this type."""
        element = f"{'f' if _is_computed_float(self.dtype) else 'i'}{8 * self.dtype.itemsize}"
        element = "i1" if self.dtype == BOOL else element
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def like(self, raw: Any, dtype: DType | None = None) -> Value:
        return Value(self.emit, raw, self.dtype if dtype is None else dtype, self.lanes)

    def splat(self, lanes: int) -> Value:
        """Repeats the whole until it has that many lanes."""
        if self.lanes == lanes:
            return self
        if self.lanes > 1:
            assert lanes % self.lanes == 0
            return self.shuffle([lane % self.lanes for lane in range(lanes)])
        vector = constant(self.emit, 0, self.dtype, lanes).with_lane(0, self)
        return vector.shuffle([0] * lanes)

    def spread(self, lanes: int) -> Value:
        """Repeats each lane in place, until it has at least that many."""
        if lanes <= self.lanes:
            return self
        return self.shuffle([lane * self.lanes // lanes for lane in range(lanes)])

    def shuffle(self, picks: list[int], other: Value | None = None) -> Value:
        """Lanes of this vector, followed by `other`'s, by number."""
        mask = constant(self.emit, picks, INT32, len(picks)).raw
        raw = self.emit.shuffle_vector(self.raw, (self if other is None else other).raw, mask)
        return Value(self.emit, raw, self.dtype, len(picks))

    def lane(self, index: Operand) -> Value:
        raw = self.emit.extract_element(self.raw, word(self.emit, index).raw)
        return Value(self.emit, raw, self.dtype)

    def with_lane(self, index: Operand, value: Value) -> Value:
        return self.like(self.emit.insert_element(self.raw, value.raw, word(self.emit, index).raw))

    def astype(self, dtype: DType) -> Value:
        """Converts as NumPy does. A float that no integer can hold gives some integer."""
        emit, kind, target = self.emit, self.dtype.kind, type_of(dtype, self.lanes)
        if dtype == self.dtype:
            return self
        assert not {dtype, self.dtype} & HALVES, "use `halves.convert`"
        if dtype == BOOL:
            return self != 0
        wider = dtype.itemsize > self.dtype.itemsize or kind == "b"
        if kind == "f" and dtype.kind != "f":
            whole = INT32 if np.can_cast(dtype, INT32) else dtype if dtype.itemsize == 8 else INT64
            return self._truncated(whole).astype(dtype)
        if dtype.kind == "f":
            resize = emit.fpext if wider else emit.fptrunc
            convert = resize if kind == "f" else emit.sitofp if kind == "i" else emit.uitofp
        else:
            convert = emit.trunc if not wider else emit.sext if kind == "i" else emit.zext
        return self.like(convert(self.raw, target), dtype)

    def _truncated(self, dtype: DType) -> Value:
        """Clamped first, NaN to the least integer. LLVM's saturating form works lane by lane."""
        limits = np.iinfo(dtype)
        low, high = float(limits.min), float(np.nextafter(self.dtype.type(limits.max + 1), 0))
        safe = (self > low).where(self, low).at_most(high)
        convert = self.emit.fptoui if dtype.kind == "u" else self.emit.fptosi
        return self.like(convert(safe.raw, type_of(dtype, self.lanes)), dtype)

    def view(self, dtype: DType) -> Value:
        """The same bits as another type, in as many lanes as they fill."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return Value(self.emit, self.emit.bitcast(self.raw, type_of(dtype, lanes)), dtype, lanes)

    def apply(self, name: str, *others: Operand) -> Value:
        """An intrinsic whose operands and result have one type: sqrt, fabs, floor, fmuladd."""
        first, *rest = alike(self, *others)
        raws = [first.raw, *(one.raw for one in rest)]
        return first.like(
            intrinsic(self.emit, f"llvm.{name}.{first.suffix}", first.raw.type, *raws)
        )

    def where(self, if_true: Operand, if_false: Operand) -> Value:
        """On a bool."""
        if not isinstance(if_true, Value) and not isinstance(if_false, Value):
            if_true = word(self.emit, if_true)
        a, b = alike(if_true, if_false, lanes=self.lanes)
        return a.like(self.emit.select(self.raw, a.raw, b.raw))

    def at_least(self, bound: Operand) -> Value:
        """A NaN here stays; a NaN bound is ignored."""
        return (self < bound).where(bound, self)

    def at_most(self, bound: Operand) -> Value:
        return (self > bound).where(bound, self)

    def _arithmetic(self, other: Operand, names: str, swap: bool = False) -> Value:
        """`names` are the instructions for floats, signed and unsigned integers."""
        a, b = alike(other, self) if swap else alike(self, other)
        name = names.split()[{"f": 0, "i": 1}.get(a.dtype.kind, 2)]
        return a.like(getattr(self.emit, name)(a.raw, b.raw))

    def _compare(self, other: Operand, sign: str) -> Value:
        (a, b), emit = alike(self, other), self.emit
        on_floats = emit.fcmp_unordered if sign == "!=" else emit.fcmp_ordered
        compare = {"f": on_floats, "i": emit.icmp_signed}.get(a.dtype.kind, emit.icmp_unsigned)
        return a.like(compare(sign, a.raw, b.raw), BOOL)

    def __add__(self, other: Operand) -> Value:
        return self._arithmetic(other, "fadd add add")

    def __sub__(self, other: Operand) -> Value:
        return self._arithmetic(other, "fsub sub sub")

    def __rsub__(self, other: Operand) -> Value:
        return self._arithmetic(other, "fsub sub sub", swap=True)

    def __mul__(self, other: Operand) -> Value:
        return self._arithmetic(other, "fmul mul mul")

    def __pow__(self, count: int) -> Value:
        """For a small positive count. `elementary.power` takes any exponent."""
        return self if count == 1 else self ** (count - 1) * self

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> Value:
        return self._arithmetic(other, "fdiv - -")

    def __rtruediv__(self, other: Operand) -> Value:
        return self._arithmetic(other, "fdiv - -", swap=True)

    def __floordiv__(self, other: Operand) -> Value:
        return self._arithmetic(other, "- sdiv udiv")

    def __rfloordiv__(self, other: Operand) -> Value:
        return self._arithmetic(other, "- sdiv udiv", swap=True)

    def __mod__(self, other: Operand) -> Value:
        return self._arithmetic(other, "frem srem urem")

    def __and__(self, other: Operand) -> Value:
        return self._arithmetic(other, "- and_ and_")

    def __or__(self, other: Operand) -> Value:
        return self._arithmetic(other, "- or_ or_")

    def __xor__(self, other: Operand) -> Value:
        return self._arithmetic(other, "- xor xor")

    def __lshift__(self, other: Operand) -> Value:
        return self._arithmetic(other, "- shl shl")

    def __rshift__(self, other: Operand) -> Value:
        return self._arithmetic(other, "- ashr lshr")

    def __neg__(self) -> Value:
        return self.like(self.emit.fneg(self.raw)) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Value:
        return self.apply("fabs") if self.dtype.kind == "f" else (self < 0).where(-self, self)

    def __invert__(self) -> Value:
        return self ^ (1 if self.dtype == BOOL else -1)

    def __lt__(self, other: Operand) -> Value:
        return self._compare(other, "<")

    def __le__(self, other: Operand) -> Value:
        return self._compare(other, "<=")

    def __gt__(self, other: Operand) -> Value:
        return self._compare(other, ">")

    def __ge__(self, other: Operand) -> Value:
        return self._compare(other, ">=")

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return self._compare(other, "==")

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return self._compare(other, "!=")

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while it is generated: use `when`")


def word(emit: Any, number: Operand) -> Value:
    return number.astype(INT64) if isinstance(number, Value) else constant(emit, number, INT64)


def alike(*operands: Operand, lanes: int = 1) -> list[Value]:
    """The operands with one dtype and one count of lanes."""
    values = [one for one in operands if isinstance(one, Value)]
    first, lanes = values[0], max(lanes, *[one.lanes for one in values])
    assert all(one.dtype == first.dtype for one in values), [one.dtype for one in values]
    return [
        one.splat(lanes)
        if isinstance(one, Value)
        else constant(first.emit, one, first.dtype, lanes)
        for one in operands
    ]


class Pointer:
    """An address of elements. Offsets count elements, and need no alignment."""

    __slots__ = ("dtype", "emit", "raw", "stored")

    def __init__(self, emit: Any, raw: Any, dtype: DType) -> None:
        self.emit = emit
        self.raw = raw
        self.dtype = dtype
        self.stored = UINT8 if dtype == BOOL else dtype

    @staticmethod
    def at(address: Value, dtype: DType) -> Pointer:
        return Pointer(address.emit, address.emit.inttoptr(address.raw, POINTER), dtype)

    @property
    def address(self) -> Value:
        return Value(self.emit, self.emit.ptrtoint(self.raw, WORD), INT64)

    @property
    def is_given(self) -> Value:
        """False for a parameter that may be None, and is."""
        return self.address != 0

    def view(self, dtype: DType) -> Pointer:
        return Pointer(self.emit, self.raw, dtype)

    def __add__(self, offset: Operand) -> Pointer:
        if isinstance(offset, int) and not offset:
            return self
        index = word(self.emit, offset).raw
        raw = self.emit.gep(self.raw, [index], source_etype=type_of(self.stored))
        return Pointer(self.emit, raw, self.dtype)

    def unless_null(self, offset: Operand) -> Pointer:
        """Like `+`, but a null pointer stays null."""
        return Pointer.at((self.address == 0).where(0, (self + offset).address), self.dtype)

    def apart(self, offset: Value) -> Pointer:
        """Like `+`, but LLVM keeps the result in a register and derives no other from it."""
        return Pointer.at(self.address + offset * self.dtype.itemsize, self.dtype)

    def __getitem__(self, offset: Operand) -> Value:
        return (self + offset).load(1)

    def __setitem__(self, offset: Operand, value: Operand) -> None:
        given = value if isinstance(value, Value) else constant(self.emit, value, self.dtype)
        (self + offset).store(given)

    def load(self, lanes: int, mask: Value | None = None, fill: float = 0) -> Value:
        """Lanes that `mask` leaves out are not read, and hold `fill`."""
        kind = type_of(self.stored, lanes)
        if mask is None:
            raw = self.emit.load(self.raw, typ=kind, align=1)
        else:
            others = constant(self.emit, fill, self.stored, lanes)
            name = f"llvm.masked.load.{others.suffix}.p0"
            raw = intrinsic(self.emit, name, kind, self.raw, _UNALIGNED, mask.raw, others.raw)
        return Value(self.emit, raw, self.stored, lanes).astype(self.dtype)

    def store(self, value: Value, mask: Value | None = None) -> None:
        assert value.dtype == self.dtype, (value.dtype, self.dtype)
        value = value.astype(self.stored)
        if mask is None:
            self.emit.store(value.raw, self.raw, align=1)
        else:
            name = f"llvm.masked.store.{value.suffix}.p0"
            intrinsic(self.emit, name, ir.VoidType(), value.raw, self.raw, _UNALIGNED, mask.raw)

    def prefetch(self, locality: int = 3) -> None:
        """Safe at any address. Locality 3 asks for the nearest cache, and 2 for the next."""
        options = [ir.Constant(ir.IntType(32), number) for number in (0, locality, 1)]
        intrinsic(self.emit, "llvm.prefetch.p0", ir.VoidType(), self.raw, *options)


_UNALIGNED = ir.Constant(ir.IntType(32), 1)
