"""The native loop over a table of calls.

A table is a header, then records of (kernel, length, arguments), then a zero. The walk begins and
ends holding the GIL. In place of a kernel, a record may have one of the `Instruction`s.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from contextlib import contextmanager

from dataflow.native.codegen.builder import Builder, Variable
from dataflow.native.codegen.parameters import Words
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.jit.kernel import python_kernel
from tensor_map.dtypes import BOOL


class Header(enum.IntEnum):
    """Positions at the start of a table. Whoever owns the table keeps the objects alive."""

    FAILED_AT = 0  # the position of the record that ran last
    STEPS = 1  # a list of Python callables
    ON_FAILURE = 2  # a callable that raises the error for the kernel at FAILED_AT
    # The rest are for `entry.py`.
    EXTERNAL = 3  # a list, with a slot for each input and result
    RELEASE = 4  # a callable for after each run, or zero
    NAMES = 5  # a tuple of the inputs' names
    POSITIONS = 6  # a tuple of their positions
    INPUT_COUNT = 7
    RESULT_COUNT = 8
    SLOTS = 9  # the position of the first slot's description
    ARRAY_TYPE = 10
    NEW_ARRAY = 11  # NumPy's PyArray_NewFromDescr


class Instruction(enum.IntEnum):
    """`length` is how far to go on, and may be negative."""

    END = 0
    JUMP = 1
    JUMP_UNLESS = 2  # (the address of a bool): if that is true, goes to the next record instead
    JUMP_BACK = 3  # (period, countdown): every `period` times, also calls the first Python step
    RELEASE_LOCK = 4  # (worthwhile): gives up the GIL, unless that is zero
    TAKE_LOCK = 5
    PYTHON = 6  # (index): calls one of the Python steps


RECORD_HEADER = 2  # words before a record's arguments


@python_kernel
def walk(k: Builder, table: Words) -> None:
    """Does each record of the table. It fails with a Python exception set."""
    position = k.variable(len(Header))
    thread = k.variable(0)  # what giving up the GIL returned; zero while it is held
    with k.while_(lambda: table[position.value] != Instruction.END):
        record = table + position.value
        kind, length, arguments = record[0], k.variable(record[1]), record + RECORD_HEADER
        for is_kernel in k.either(kind > max(Instruction)):
            if is_kernel:
                with k.when(k.call_address(kind, arguments, 0, 1) != 0):
                    table[Header.FAILED_AT] = position.value
                    _take_lock(k, thread)
                    call_object(k, table[Header.ON_FAILURE])
                    k.fail()
            else:
                _obey(k, table, kind, length, arguments, thread)
        position.value += length.value


def _obey(
    k: Builder, table: Pointer, kind: Value, length: Variable, arguments: Pointer, thread: Variable
) -> None:
    def call_step(index: Value | int) -> None:
        k.fail_if(~call_object(k, k.call_python("PyList_GetItem", table[Header.STEPS], index)))

    with k.when(kind == Instruction.JUMP_UNLESS):
        length.value = Pointer.at(arguments[0], BOOL)[0].where(RECORD_HEADER + 1, length.value)
    with k.when(kind == Instruction.JUMP_BACK):
        arguments[1] -= 1
        with k.when(arguments[1] <= 0), _holding_lock(k, thread):
            arguments[1] = arguments[0]
            call_step(0)  # any Python code also runs the signal handlers
    with k.when(kind == Instruction.RELEASE_LOCK), k.when(arguments[0] != 0):
        thread.value = k.call_python("PyEval_SaveThread")
    with k.when(kind == Instruction.TAKE_LOCK):
        _take_lock(k, thread)
    with k.when(kind == Instruction.PYTHON):
        call_step(arguments[0])


def call_object(k: Builder, function: Value) -> Value:
    """Calls a Python callable with no argument, and says whether it returned."""
    result = k.call_python("PyObject_CallNoArgs", function)
    k.call_python("Py_DecRef", result)
    return result != 0


def _take_lock(k: Builder, thread: Variable) -> None:
    with k.when(thread.value != 0):
        k.call_python("PyEval_RestoreThread", thread.value)
        thread.value = 0


@contextmanager
def _holding_lock(k: Builder, thread: Variable) -> Iterator[None]:
    was_released = thread.value != 0
    _take_lock(k, thread)
    yield
    with k.when(was_released):
        thread.value = k.call_python("PyEval_SaveThread")
