"""The way into a table from Python: check the inputs, make the results, walk, and return them.

These are CPython builtins, since a call through ctypes costs more than a small model does. CPython
calls one as `function(self, argument)`, which is a kernel's `(arguments, part)`.

After its records, a table describes each external slot: the fields of `Slot`, then its shape, then
a (position, offset) for each word of the table that is an address in that slot's array.
"""

from __future__ import annotations

import ctypes
import enum
import functools
import math
from collections.abc import Callable
from typing import Any

from dataflow.native.codegen.builder import Builder, Variable
from dataflow.native.codegen.parameters import Int
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.jit.kernel import Kernel, python_kernel
from dataflow.native.runtime.arrays import NativeArray, type_of
from dataflow.native.runtime.walk import Header, call_object, walk
from tensor_map.dtypes import FLOAT32, FLOAT64, INT32, INT64

_TAKES_NO_ARGUMENT, _TAKES_ONE_ARGUMENT = 0x0004, 0x0008
_RAISED, _DOES_NOT_FIT = 0, 1  # what `run_table` returns in place of a list


class Slot(enum.IntEnum):
    CONTENT = 0
    DTYPE = 1  # the dtype object
    SCALAR_TYPE = 2
    OTHER_SCALAR_TYPE = 3  # of the feeds that are converted
    SIZE = 4
    RANK = 5
    USES = 6  # how many words hold an address in it


class Content(enum.IntEnum):
    NO_TENSOR = 0  # neither checked nor made here
    NUMBERS = 1
    TEXT = 2
    FLOAT32 = 3  # a float64 feed is converted
    INT64 = 4  # an int32 feed is converted


@python_kernel
def run_table(k: Builder, address: Int, inputs: Int, keys: Int) -> None:
    """Runs a table on `inputs[key]` for each key in the tuple at its header's position `keys`.

    Returns a new list of the results, `_RAISED` or `_DOES_NOT_FIT`.
    """
    table, outcome = Pointer.at(address, INT64), k.variable(_DOES_NOT_FIT)
    external, first_result = table[Header.EXTERNAL], table[Header.INPUT_COUNT]
    count = first_result + table[Header.RESULT_COUNT]
    index, position = k.variable(0), k.variable(table[Header.SLOTS])
    goes_on = k.variable(_length(k, inputs) == first_result)
    with k.while_(lambda: goes_on.value & (index.value < count)):
        slot, value = table + position.value, k.variable(0)
        for is_input in k.either(index.value < first_result):
            if is_input:
                key = k.call_python("PyTuple_GetItem", table[keys], index.value)
                value.value = k.call_python("PyObject_GetItem", inputs, key)
                _check_input(k, table, slot, value, checks_text=keys == Header.NAMES)
            else:
                value.value = _new_result(k, table, slot)
                outcome.value = (value.value == 0).where(_RAISED, outcome.value)
        goes_on.value = value.value != 0
        with k.when(goes_on.value):
            k.call_python("PyList_SetItem", external, index.value, value.value)
            uses = slot + (slot[Slot.RANK] + len(Slot))
            with k.loop(0, 2 * slot[Slot.USES], 2) as use:
                table[uses[use]] = NativeArray(value.value).data + uses[use + 1]
            position.value += slot[Slot.RANK] + 2 * slot[Slot.USES] + len(Slot)
            index.value += 1
    with k.when(goes_on.value):
        outcome.value = _RAISED
        with k.when(_walk(k, table)), k.when(_release(k, table)):
            outcome.value = k.call_python("PyList_GetSlice", external, first_result, count)
    with k.loop(index.value) as filled:
        k.call_python("PyList_SetItem", external, filled, _none(k))
    k.return_(outcome.value)


def _length(k: Builder, container: Value) -> Value:
    return k.call_python("PyObject_Size", container)


def _none(k: Builder) -> Value:
    """A new reference."""
    none = k.address_of_python("_Py_NoneStruct")
    k.call_python("Py_IncRef", none)
    return none


def _walk(k: Builder, table: Pointer) -> Value:
    """Whether it succeeded."""
    return k.call_address(k.address_of_kernel(walk.compiled()), table, 0, 1) == 0


def _release(k: Builder, table: Pointer) -> Value:
    succeeded = k.variable(table[Header.RELEASE] == 0)
    with k.when(~succeeded.value):
        succeeded.value = call_object(k, table[Header.RELEASE])
    return succeeded.value


def _new_result(k: Builder, table: Pointer, slot: Pointer) -> Value:
    """A new reference, or zero with an exception set."""
    result = k.variable(0)
    for is_tensor in k.either(slot[Slot.CONTENT] != Content.NO_TENSOR):
        result.value = _new_array(k, table, slot) if is_tensor else _none(k)
    return result.value


def _new_array(k: Builder, table: Pointer, slot: Pointer) -> Value:
    k.call_python("Py_IncRef", slot[Slot.DTYPE])  # NumPy takes this reference over
    form = (table[Header.ARRAY_TYPE], slot[Slot.DTYPE], slot[Slot.RANK], slot + len(Slot))
    return k.call_address(table[Header.NEW_ARRAY], *form, 0, 0, 0, 0)


def _check_input(
    k: Builder, table: Pointer, slot: Pointer, value: Variable, checks_text: Value
) -> None:
    """`value` is a new reference or zero. It becomes one that fits the slot, or else zero."""
    given = value.value
    with k.when((given != 0) & (slot[Slot.CONTENT] != Content.NO_TENSOR)):
        value.value = 0
        array = NativeArray(given)
        with k.when(type_of(given) == table[Header.ARRAY_TYPE]), k.when(_has_shape(k, array, slot)):
            with k.when(array.scalar_type == slot[Slot.OTHER_SCALAR_TYPE]):
                value.value = _converted(k, table, slot, array)
            with k.when(array.scalar_type == slot[Slot.SCALAR_TYPE]):
                value.value = given
                with k.when(checks_text & (slot[Slot.CONTENT] == Content.TEXT)):
                    value.value = _is_text(k, array, slot[Slot.SIZE]).where(given, 0)
        with k.when(value.value != given):
            k.call_python("Py_DecRef", given)
    with k.when(value.value == 0):
        k.call_python("PyErr_Clear")  # the Python path meets the same fault, and names it


def _has_shape(k: Builder, array: NativeArray, slot: Pointer) -> Value:
    fits = k.variable(array.is_clean & (array.rank == slot[Slot.RANK]))
    with k.when(fits.value), k.loop(slot[Slot.RANK]) as axis:
        fits.value &= array.shape[axis] == slot[axis + len(Slot)]
    return fits.value


def _is_text(k: Builder, array: NativeArray, size: Value) -> Value:
    items, text = Pointer.at(array.data, INT64), k.address_of_python("PyUnicode_Type")
    count = k.variable(0)
    with k.loop(size) as index, k.when(items[index] != 0):
        count.value += (type_of(items[index]) == text).astype(INT64)
    return count.value == size


def _converted(k: Builder, table: Pointer, slot: Pointer, array: NativeArray) -> Value:
    """A new array; zero if that would do more than round, or if there is no memory."""
    made, overflows = k.variable(_new_array(k, table, slot)), k.variable(0)
    with k.when(made.value != 0):
        data = NativeArray(made.value).data
        for is_float in k.either(slot[Slot.CONTENT] == Content.FLOAT32):
            source = Pointer.at(array.data, FLOAT64 if is_float else INT32)
            target = Pointer.at(data, FLOAT32 if is_float else INT64)
            with k.loop(slot[Slot.SIZE]) as index:
                number = source[index]
                target[index] = rounded = number.astype(target.dtype)
                if is_float:
                    overflowed = (abs(rounded) == math.inf) & (abs(number) != math.inf)
                    overflows.value |= overflowed.astype(INT64)
        with k.when(overflows.value != 0):
            k.call_python("Py_DecRef", made.value)
            made.value = 0
    return made.value


def _held(k: Builder, index: int) -> Value:
    """An item of the tuple that is the builtin's `self`."""
    return k.call_python("PyTuple_GetItem", k.arguments, index)


def _return(k: Builder, outcome: Value) -> None:
    with k.when(outcome == _DOES_NOT_FIT):
        k.return_(_none(k))
    k.return_(outcome)


@python_kernel
def builtin_walk(k: Builder) -> None:
    """`walk()`, whose `self` is (the table, as an array, ...)."""
    table = Pointer.at(NativeArray(_held(k, 0)).data, INT64)
    k.return_if(~_walk(k, table), _RAISED)
    k.return_(_none(k))


@python_kernel
def builtin_run(k: Builder) -> None:
    """`run(values)`, whose `self` is (the table, ...). It returns None if they do not fit."""
    table = NativeArray(_held(k, 0)).data
    _return(k, k.call(run_table, address=table, inputs=k.part, keys=int(Header.POSITIONS)))


@python_kernel
def builtin_repeat(k: Builder) -> None:
    """`repeat(feeds)`, whose `self` is (idle.pop, idle, "recent").

    It takes an idle workspace and tries its recent tables. It returns None if none fits.
    """
    feeds, outcome = k.part, k.variable(_DOES_NOT_FIT)
    with k.when(type_of(feeds) == k.address_of_python("PyDict_Type")):
        workspace = k.call_python("PyObject_CallNoArgs", _held(k, 0))
        with k.when(workspace == 0):
            k.call_python("PyErr_Clear")
            k.return_(_none(k))
        recent = k.call_python("PyObject_GetAttr", workspace, _held(k, 2))
        tables, index = Pointer.at(NativeArray(recent).data, INT64), k.variable(0)
        with k.while_(lambda: (outcome.value == _DOES_NOT_FIT) & (tables[index.value] != 0)):
            table = tables[index.value]
            outcome.value = k.call(run_table, address=table, inputs=feeds, keys=int(Header.NAMES))
            index.value += 1
        k.call_python("Py_DecRef", recent)
        k.call_python("PyList_Append", _held(k, 1), workspace)
        k.call_python("Py_DecRef", workspace)
    _return(k, outcome.value)


def make_builtin(function: Kernel, held: tuple[Any, ...]) -> Any:
    """One of the three above, with `held` as its `self`."""
    return _new_builtin()(_definition(function), held, None)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _definition(function: Kernel) -> int:
    flags = _TAKES_NO_ARGUMENT if function is builtin_walk else _TAKES_ONE_ARGUMENT
    compiled = function.compiled()
    definition = _MethodDefinition(compiled.name.encode(), compiled.address, flags, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # builtins point to it until exit
    return ctypes.addressof(definition)


@functools.cache
def _new_builtin() -> Callable[..., Any]:
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return kind(("PyCFunction_NewEx", ctypes.pythonapi))
