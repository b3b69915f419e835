"""Whether a table takes the values in a run's slots, and its sizes if it does.

One fixed kernel interprets every table's instructions, so a model compiles nothing for its sizes.
`tensor_map/sizes/size_program.py` says what they mean.
"""

from __future__ import annotations

from llvmlite import ir

from dataflow.machine.words import Header, InputWord, Slot, Verdict
from dataflow.native.codegen.builder import Builder, Variable
from dataflow.native.codegen.values import WORD, Pointer, Value, intrinsic
from dataflow.native.jit.kernel import kernel
from dataflow.native.runtime.state import WordsOut, slot_words
from tensor_map.dtypes import BOOL, INT32, INT64
from tensor_map.sizes.size_program import Instruction, Opcode

_CHECKED = {Opcode.ADD: "sadd", Opcode.SUBTRACT: "ssub", Opcode.MULTIPLY: "smul"}
_GUARDS = {
    Opcode.EQUAL: Value.__eq__,
    Opcode.UNEQUAL: Value.__ne__,
    Opcode.LESS: Value.__lt__,
    Opcode.NOT_LESS: Value.__ge__,
}


def registers_of(table: Pointer) -> Pointer:
    return table + table[Header.REGISTERS]


@kernel
def try_table(k: Builder, state: WordsOut, table: WordsOut) -> None:
    """Fails unless the table fits. For the sizes that it met last, it only repeats its verdict."""
    registers = registers_of(table)

    def load(register: Value, size: Value) -> None:
        with k.when(registers[register] != size):
            registers[register], table[Header.VERDICT] = size, int(Verdict.UNTRIED)

    with k.loop(table[Header.INPUTS], table[Header.INSTRUCTIONS], InputWord.LENGTH) as position:
        wanted = table + position
        slot, rank = slot_words(state, wanted[InputWord.SLOT]), wanted[InputWord.RANK]
        k.fail_if((slot[Slot.KIND] != wanted[InputWord.KIND]) | (slot[Slot.RANK] != rank))
        count = k.variable(1)
        with k.loop(rank) as axis:
            load(wanted[InputWord.SHAPE] + axis, slot[axis + Slot.LENGTH])
            count.value *= slot[axis + Slot.LENGTH]
        with k.when(wanted[InputWord.COUNT] != 0):
            k.fail_if(count.value != wanted[InputWord.COUNT])
            with k.loop(count.value) as index:
                element = _element(k, slot[Slot.ADDRESS], index, wanted[InputWord.ITEM_BYTES])
                load(wanted[InputWord.ELEMENTS] + index, element)
    with k.when(table[Header.VERDICT] == Verdict.UNTRIED):
        table[Header.VERDICT], table[Header.PATCHED_FOR] = int(Verdict.REFUSED), 0
        _interpret(k, table, registers)
        table[Header.VERDICT] = int(Verdict.FITS)
    k.fail_if(table[Header.VERDICT] != Verdict.FITS)


def _element(k: Builder, address: Value, index: Value, item_bytes: Value) -> Value:
    element, dtypes = k.variable(0), {one.itemsize: one for one in (BOOL, INT32, INT64)}
    for size in k.cases(item_bytes, dtypes):
        element.value = Pointer.at(address, dtypes[size])[index].astype(INT64)
    return element.value


def _interpret(k: Builder, table: Pointer, registers: Pointer) -> None:
    """The kernel fails at the first guard that does."""
    width = len(Instruction._fields)
    with k.loop(table[Header.INSTRUCTIONS], table[Header.RESULTS], width) as position:
        opcode, left, right, result = (table[position + field] for field in range(width))
        operands = registers[left], registers[right]
        for case in k.cases(opcode, Opcode):
            if case in _GUARDS:
                k.fail_if(~_GUARDS[case](*operands))
            else:
                registers[result] = _compute(k, case, *operands)


def _compute(k: Builder, opcode: Opcode, left: Value, right: Value) -> Value:
    if opcode in _CHECKED:
        return _checked(k, _CHECKED[opcode], left, right)
    if opcode in (Opcode.MINIMUM, Opcode.MAXIMUM):
        return left.at_most(right) if opcode == Opcode.MINIMUM else left.at_least(right)
    k.fail_if(right == 0)
    result: Variable = k.variable(0)
    for negates in k.either(right == -1):  # the processor traps where this quotient overflows
        if not negates:
            quotient, remainder = left // right, left % right
            rounded_up = ((remainder != 0) & ((remainder ^ right) < 0)).astype(INT64)
            is_quotient = opcode == Opcode.DIVIDE
            result.value = quotient - rounded_up if is_quotient else remainder + rounded_up * right
        elif opcode == Opcode.DIVIDE:
            result.value = _checked(k, "smul", left, right)
    return result.value


def _checked(k: Builder, name: str, left: Value, right: Value) -> Value:
    pair = ir.LiteralStructType([WORD, ir.IntType(1)])
    outcome = intrinsic(k.emit, f"llvm.{name}.with.overflow.i64", pair, left.raw, right.raw)
    k.fail_if(left.like(k.emit.extract_value(outcome, 1), BOOL))
    return left.like(k.emit.extract_value(outcome, 0))
