"""Writes one kernel: `status = kernel(arguments, part, parts)`, where zero is success.

Every argument is one 64-bit word. A kernel that can be split between threads does the share
`part` of `parts` of its work.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from llvmlite import ir

from dataflow.native.codegen.symbols import c_symbol, python_symbol
from dataflow.native.codegen.target import Target
from dataflow.native.codegen.values import (
    POINTER,
    WORD,
    Operand,
    Pointer,
    Value,
    constant,
    intrinsic,
    type_of,
    word,
)
from tensor_map.dtypes import BOOL, FLOAT64, INT32, INT64, DType
from tensor_map.sizes.dimensions import ceiling_divide

Option = TypeVar("Option", bound=int)

SEAT_BITS = 32


class Variable:
    """A value that changes in loops and branches."""

    def __init__(self, slot: Any, first: Value) -> None:
        self._slot = slot
        self._first = first
        self.value = first

    @property
    def value(self) -> Value:
        return self._first.like(self._first.emit.load(self._slot, typ=self._first.raw.type))

    @value.setter
    def value(self, new: Operand) -> None:
        first = self._first
        new = new if isinstance(new, Value) else constant(first.emit, new, first.dtype)
        first.emit.store(new.splat(first.lanes).raw, self._slot)


@dataclass(frozen=True, eq=False)
class Chunk:
    """One vector's worth of a run of indices. The last may be partial, and then has a mask.

    Arithmetic on it gives other indices. Only a `Tensor` takes a `step` other than 1.
    """

    start: Value
    lanes: int
    mask: Value | None
    step: Value | int = 1

    def __add__(self, offset: Operand) -> Chunk:
        return Chunk(self.start + offset, self.lanes, self.mask, self.step)

    def __sub__(self, offset: Operand) -> Chunk:
        return Chunk(self.start - offset, self.lanes, self.mask, self.step)

    def __mul__(self, factor: Value | int) -> Chunk:
        return Chunk(self.start * factor, self.lanes, self.mask, self.step * factor)

    def load(self, pointer: Pointer, fill: float = 0) -> Value:
        return (pointer + self.start).load(self.lanes, self.mask, fill)

    def store(self, pointer: Pointer, value: Value) -> None:
        (pointer + self.start).store(value.splat(self.lanes), self.mask)

    def only(self, value: Value, fill: float = 0) -> Value:
        """`value`, with `fill` in the lanes past the end."""
        return value if self.mask is None else self.mask.spread(value.lanes).where(value, fill)


class Span(NamedTuple):
    first: Value
    stop: Value


class Callee(Protocol):
    def emit_call(self, k: Builder, named: Mapping[str, Any]) -> Value: ...


class Builder:
    def __init__(self, name: str, target: Target) -> None:
        self.target = target
        self.module = ir.Module(name)
        self.module.triple = target.triple
        function = ir.Function(self.module, ir.FunctionType(WORD, [POINTER, WORD, WORD]), name)
        function.attributes.add("nounwind")
        self._entry = ir.IRBuilder(function.append_basic_block())
        self._body = function.append_basic_block()
        self.emit = ir.IRBuilder(self._body)
        self.arguments = Pointer(self.emit, function.args[0], INT64)
        self.part, self.parts = (Value(self.emit, raw, INT64) for raw in function.args[1:])
        #: The thread's number among those that share the call.
        self.seat = self.part
        self._taken = 0
        #: The symbols outside this kernel that it names.
        self.imports: list[str] = []

    def finish(self) -> str:
        self._entry.branch(self._body)
        self.emit.ret(ir.Constant(WORD, 0))
        return str(self.module)

    def next_word(self) -> Value:
        """For a kernel's signature, which reads the parameters in order."""
        self._taken += 1
        return self.arguments[self._taken - 1]

    def remaining_words(self) -> Pointer:
        return self.arguments + self._taken

    def constant(self, number: Any, dtype: DType = INT64, lanes: int = 1) -> Value:
        return constant(self.emit, number, dtype, lanes)

    def variable(self, first: Operand) -> Variable:
        first = first if isinstance(first, Value) else self.constant(first)
        return Variable(self._allocate(first.raw.type, 1), first)

    def local(self, dtype: DType, count: int) -> Pointer:
        """Elements on the stack. Keep them under 4 KiB: more needs stack probes on Windows."""
        raw = self._allocate(type_of(dtype), count)
        raw.align = 64
        return Pointer(self.emit, raw, dtype)

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, after = (self.emit.append_basic_block() for _ in range(3))
        self.emit.branch(test)
        self.emit.position_at_end(test)
        self.emit.cbranch(condition().raw, body, after)
        self.emit.position_at_end(body)
        yield
        self.emit.branch(test)
        self.emit.position_at_end(after)

    @contextmanager
    def loop(
        self, first: Operand, stop: Operand | None = None, step: Operand = 1
    ) -> Iterator[Value]:
        """Like `range`, with a positive step."""
        first, stop = (0, first) if stop is None else (first, stop)
        counter = self.variable(first)
        with self.while_(lambda: counter.value < stop):
            index = counter.value
            yield index
            following = self.emit.add(index.raw, word(self.emit, step).raw, flags=["nsw"])
            counter.value = index.like(following)

    def each_of(self, first: Operand, stop: Operand | None = None) -> Iterator[Value]:
        """`loop`, for where a `for` must serve single indices as well as `chunks`."""
        with self.loop(first, stop) as index:
            yield index

    def keep_order(self) -> None:
        """No load or store is moved across this, and it costs no instruction.

        In an unrolled loop LLVM would otherwise load early, and spill registers to make room.
        """
        self.emit.fence("seq_cst", "singlethread")

    def tell_part_from_seat(self) -> None:
        """The word's low bits are the seat, and its high bits how much later the part is."""
        both = self.part
        self.seat = both & (1 << SEAT_BITS) - 1
        self.part = self.seat + (both >> SEAT_BITS)

    def share(self, count: Operand, unit: Operand = 1) -> Span:
        """Where this thread's part of `count` things starts and stops, in whole units."""
        first, stop = self.variable(0), self.variable(word(self.emit, count))
        with self.when(self.parts > 1):
            units = ceiling_divide(stop.value, word(self.emit, unit))
            first.value = units * self.part // self.parts * unit
            stop.value = (units * (self.part + 1) // self.parts * unit).at_most(count)
        return Span(first.value, stop.value)

    def share_matrix(
        self, rows: Value, columns: Value, by_rows: Value, row_unit: int = 1, column_unit: int = 1
    ) -> tuple[Span, Span]:
        """This thread's rows and columns: a part of the rows if `by_rows`, else of the columns."""
        some_rows, some_columns = self.share(rows, row_unit), self.share(columns, column_unit)
        return (
            Span(by_rows.where(some_rows.first, 0), by_rows.where(some_rows.stop, rows)),
            Span(by_rows.where(0, some_columns.first), by_rows.where(columns, some_columns.stop)),
        )

    def chunks(self, count: Operand, lanes: int, first: Operand = 0) -> Iterator[Chunk]:
        """Cover `first` to `count`. The loop's body is emitted twice: whole, then masked."""
        end = word(self.emit, count)
        whole = end - (end - first & lanes - 1)
        with self.loop(first, whole, lanes) as start:
            yield Chunk(start, lanes, None)
        with self.when(whole < end):
            yield Chunk(whole, lanes, self.first_lanes(end - whole, lanes))

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """A mask of the first `count` lanes, for a count within 32 bits."""
        return self.constant(list(range(lanes)), INT32, lanes) < count.astype(INT32)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.emit.if_then(condition.raw):
            yield

    def either(self, condition: Value) -> Iterator[bool]:
        """Emits the loop's body twice: with True where the condition holds, then with False."""
        with self.emit.if_else(condition.raw) as arms:
            for arm, holds in zip(arms, (True, False), strict=True):
                with arm:
                    yield holds

    def cases(self, value: Value, options: Iterable[Option]) -> Iterator[Option]:
        """Emits the loop's body once for each option, to run where `value` is that one."""
        after = self.emit.append_basic_block()
        switch = self.emit.switch(value.raw, after)
        for option in options:
            block = self.emit.append_basic_block()
            switch.add_case(self.constant(int(option), value.dtype).raw, block)
            self.emit.position_at_end(block)
            yield option
            self.emit.branch(after)
        self.emit.position_at_end(after)

    def return_if(self, condition: Value, status: Operand) -> None:
        with self.emit.if_then(condition.raw, likely=False):
            self.emit.ret(word(self.emit, status).raw)

    def return_(self, status: Operand) -> None:
        self.return_if(self.constant(True, BOOL), status)

    def fail_if(self, condition: Value) -> None:
        """The node's NumPy step is then run, to say what is wrong with its values."""
        self.return_if(condition, 1)

    def fail(self) -> None:
        self.return_(1)

    def call(self, kernel: Callee, **named: Any) -> Value:
        """Run the whole of another kernel, named as in a plan's call. Returns its status."""
        return kernel.emit_call(self, named)

    def as_words(self, arguments: Sequence[Operand | Pointer | None]) -> Pointer:
        """The arguments on the stack, as a kernel takes them."""
        words = self.local(INT64, len(arguments))
        for index, argument in enumerate(arguments):
            if isinstance(argument, float):
                argument = self.constant(argument, FLOAT64)
            if isinstance(argument, Value) and argument.dtype.kind == "f":
                argument = argument.astype(FLOAT64).view(INT64)
            words[index] = self._word(0 if argument is None else argument)
        return words

    def address_of_kernel(self, compiled: Any) -> Value:
        """With the next two, the only way for an address to enter generated code."""
        return self._address_of(compiled.symbol)

    def address_of_python(self, name: str) -> Value:
        """A function or an object of CPython's C API, such as `_Py_NoneStruct`."""
        return self._address_of(python_symbol(name))

    def address_of_c(self, name: str) -> Value:
        """A function of the C library, or of Windows' kernel32. See `symbols.has_c_function`."""
        return self._address_of(c_symbol(name))

    def call_address(self, address: Operand, *words: Operand | Pointer) -> Value:
        """Call a C function that takes and returns words."""
        kind = ir.FunctionType(WORD, [WORD] * len(words))
        function = self.emit.inttoptr(self._word(address).raw, ir.PointerType(kind))
        return Value(self.emit, self.emit.call(function, [self._word(w).raw for w in words]), INT64)

    def call_python(self, name: str, *words: Operand | Pointer) -> Value:
        """Call a function of CPython's C API."""
        return self.call_address(self.address_of_python(name), *words)

    def copy(self, target: Pointer, source: Pointer, count: Operand) -> None:
        """Between runs that do not overlap."""
        nbytes = word(self.emit, count) * target.dtype.itemsize
        raws = (target.raw, source.raw, nbytes.raw, ir.Constant(ir.IntType(1), 0))
        intrinsic(self.emit, "llvm.memcpy.p0.p0.i64", ir.VoidType(), *raws)

    def _address_of(self, symbol: str) -> Value:
        if symbol not in self.imports:
            self.imports.append(symbol)
            ir.GlobalVariable(self.module, ir.IntType(8), symbol)
        return Value(self.emit, self.emit.ptrtoint(self.module.globals[symbol], WORD), INT64)

    def _word(self, argument: Operand | Pointer) -> Value:
        return argument.address if isinstance(argument, Pointer) else word(self.emit, argument)

    def _allocate(self, kind: Any, count: int) -> Any:
        slot = self._entry.alloca(kind, count)
        slot.type = POINTER
        return slot
