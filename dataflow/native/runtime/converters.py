"""Feeds that kernels cannot read as they are: lists, scalars, strided arrays and other dtypes.

A converter fills a feed's empty slot, or fails and leaves no exception. It takes only what
`dataflow/feeds.py` would, and gives the same bits; whatever it is unsure of is left to that.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from dataflow.machine.feed_table import PYTHON_TYPES
from dataflow.machine.words import MOST_AXES, FeedWord, Owner, Slot, State
from dataflow.native.codegen.builder import Builder, Variable
from dataflow.native.codegen.dtypes import NUMBERS
from dataflow.native.codegen.parameters import Int
from dataflow.native.codegen.values import WORD, Pointer, Value
from dataflow.native.jit.calls import CompiledKernel
from dataflow.native.jit.kernel import python_kernel
from dataflow.native.runtime.arrays import NativeArray, contents_of, python_type_of
from dataflow.native.runtime.state import WordsOut, describe_slot, new_array, slot_words
from tensor_map.dtypes import BOOL, FLOAT64, INT32, INT64, STRING, DType

_EXACT_IN_FLOAT64 = 1 << 53
_MOST_ELEMENTS = 1 << 40  # a broadcast array or a list of one repeated row may claim any number


def converter_for(taken: type, dtype: DType) -> CompiledKernel | None:
    """`taken` is the type of a Python value, or the scalar type of an array."""
    computed = NUMBERS | {BOOL}
    if taken in PYTHON_TYPES:
        return convert_nested.compiled(dtype=dtype) if dtype in computed | {STRING} else None
    source = np.dtype(taken)
    if source == dtype != STRING and dtype.itemsize <= INT64.itemsize:
        source = dtype = np.dtype(f"i{dtype.itemsize}")  # its bits are only moved
    elif {source, dtype} != {STRING} and not {source, dtype} <= computed - {np.dtype(np.uint64)}:
        return None
    return convert_array.compiled(source=source, dtype=dtype)


@python_kernel
def convert_array(
    k: Builder,
    state: WordsOut,
    feed: WordsOut,
    number: Int,
    value: Int,
    *,
    source: DType,
    dtype: DType,
) -> None:
    """From an array with any strides, or from one of NumPy's scalars."""
    slot, array = slot_words(state, number), NativeArray(value)
    data, step = k.variable(contents_of(value)), k.variable(0)
    slot[Slot.KIND], slot[Slot.RANK] = feed[FeedWord.KIND], 0
    with k.when(python_type_of(value) == state[State.ARRAY_TYPE]):
        k.fail_if(~array.is_native)
        describe_slot(k, slot, feed[FeedWord.KIND], array.rank, array.shape)
        data.value = array.data
        with k.when(array.rank > 0):
            step.value = array.strides[array.rank - 1]
    is_refused = k.variable(k.constant(False, BOOL))
    with _each_row(k, state, feed, number, dtype) as (indices, out, length):
        start = k.variable(data.value)
        with k.loop(slot[Slot.RANK] - 1) as axis:
            start.value += indices[axis] * array.strides[axis]
        with k.loop(length) as column:
            address = start.value + column * step.value
            if dtype == STRING:
                _keep(k, out + column, Pointer.at(address, INT64)[0])
            else:
                out[column] = _cast(Pointer.at(address, source)[0], dtype, is_refused)
    k.fail_if(is_refused.value)


@python_kernel
def convert_nested(
    k: Builder, state: WordsOut, feed: WordsOut, number: Int, value: Int, *, dtype: DType
) -> None:
    """From Python's own numbers or text, alone or in lists and tuples."""
    slot = slot_words(state, number)
    shape, rank = slot + Slot.LENGTH, k.variable(0)
    first = _new_reference(k, value)
    with k.while_(lambda: _is_sequence(k, first.value) & (rank.value < MOST_AXES)):
        shape[rank.value] = k.call_python("PyObject_Size", first.value)
        rank.value += 1
        _descend(k, first, k.constant(0))  # so an empty one is left to Python
    k.call_python("Py_DecRef", first.value)
    slot[Slot.KIND], slot[Slot.RANK] = feed[FeedWord.KIND], rank.value
    is_refused = k.variable(k.constant(False, BOOL))
    with _each_row(k, state, feed, number, dtype) as (indices, out, length):
        row = _new_reference(k, value)
        with k.loop(rank.value) as axis:
            _require_length(k, row.value, shape[axis])
            with k.when(axis < rank.value - 1):
                _descend(k, row, indices[axis])
        with k.loop(length) as column:
            item = _new_reference(k, row.value)
            with k.when(rank.value > 0):
                _descend(k, item, column, also_held=row.value)
            if dtype == STRING:
                _keep(k, out + column, item.value)  # the caller checks that it is text
            else:
                out[column] = _number_in(k, item.value, dtype, is_refused)
            k.call_python("Py_DecRef", item.value)
        k.call_python("Py_DecRef", row.value)
        k.fail_if(is_refused.value)


@contextmanager
def _each_row(
    k: Builder, state: Pointer, feed: Pointer, number: Value, dtype: DType
) -> Iterator[tuple[Pointer, Pointer, Value]]:
    """Makes room in a described slot. Gives each last axis's indices, place and length."""
    slot = slot_words(state, number)
    shape, rank = slot + Slot.LENGTH, slot[Slot.RANK]
    count, length, indices = k.variable(1), k.variable(1), k.local(INT64, MOST_AXES)
    with k.loop(rank) as axis:
        length.value, indices[axis] = shape[axis], 0
        k.fail_if(length.value > _MOST_ELEMENTS // count.value.at_least(1))
        count.value *= length.value
    nbytes = count.value * dtype.itemsize
    k.fail_if(nbytes > state[State.ROOM])
    if dtype == STRING:
        k.fail_if(~new_array(k, state, number, feed[FeedWord.DTYPE]))
    else:
        slot[Slot.ADDRESS] = k.call_address(state[State.ALLOCATE], nbytes)
        k.fail_if(slot[Slot.ADDRESS] == 0)
        slot[Slot.OWNER] = int(Owner.SLOT)
    elements = Pointer.at(slot[Slot.ADDRESS], INT64 if dtype == STRING else dtype)
    with k.loop(0, count.value, length.value) as start:
        yield indices, elements + start, length.value
        moving = k.variable(rank - 2)
        with k.while_(lambda: moving.value >= 0):
            following = indices[moving.value] + 1
            wraps = following == shape[moving.value]
            indices[moving.value] = wraps.where(0, following)
            moving.value = wraps.where(moving.value - 1, -1)


def _keep(k: Builder, place: Pointer, item: Value) -> None:
    """In a new array, whose elements are null."""
    k.call_python("Py_IncRef", item)
    place[0] = item


def _cast(number: Value, dtype: DType, is_refused: Variable) -> Value:
    """It is refused where that would do more than round."""
    converted = number.astype(dtype)
    if dtype == number.dtype:
        return converted
    if dtype.kind == "f":
        if number.dtype.kind == "f":
            is_refused.value |= (abs(converted) == math.inf) & (abs(number) != math.inf)
        return converted
    is_refused.value |= converted.astype(number.dtype) != number
    if number.dtype != BOOL and dtype != BOOL:
        is_refused.value |= (converted < 0) != (number < 0)
    if number.dtype.kind == "f":
        is_refused.value |= abs(number) >= _EXACT_IN_FLOAT64
    return converted


def _number_in(k: Builder, item: Value, dtype: DType, is_refused: Variable) -> Value:
    kind, number = python_type_of(item), k.variable(k.constant(0, dtype))
    is_float = kind == k.address_of_python("PyFloat_Type")
    is_whole = _is_one_of(k, kind, "PyLong_Type", "PyBool_Type")
    is_refused.value |= ~(is_float | is_whole)
    with k.when(is_float):
        number.value = _cast(_as_double(k, item), dtype, is_refused)
    with k.when(is_whole):
        overflow = k.local(INT32, 1)
        whole = k.call_python("PyLong_AsLongLongAndOverflow", item, overflow)
        is_refused.value |= overflow[0] != 0
        if dtype.kind == "f":  # beside a float, NumPy would round it twice
            is_refused.value |= (whole > _EXACT_IN_FLOAT64) | (whole < -_EXACT_IN_FLOAT64)
        number.value = _cast(whole, dtype, is_refused)
    return number.value


def _as_double(k: Builder, item: Value) -> Value:
    kind: Any = ir.PointerType(ir.FunctionType(ir.DoubleType(), [WORD]))
    function = k.emit.inttoptr(k.address_of_python("PyFloat_AsDouble").raw, kind)
    return Value(k.emit, k.emit.call(function, [item.raw]), FLOAT64)


def _is_one_of(k: Builder, kind: Value, first: str, second: str) -> Value:
    return (kind == k.address_of_python(first)) | (kind == k.address_of_python(second))


def _is_sequence(k: Builder, value: Value) -> Value:
    return _is_one_of(k, python_type_of(value), "PyList_Type", "PyTuple_Type")


def _new_reference(k: Builder, value: Value) -> Variable:
    k.call_python("Py_IncRef", value)
    return k.variable(value)


def _require_length(k: Builder, held: Value, length: Value) -> None:
    found = k.variable(-1)
    with k.when(_is_sequence(k, held)):
        found.value = k.call_python("PyObject_Size", held)
    with k.when(found.value != length):
        k.call_python("Py_DecRef", held)
        k.fail()


def _descend(k: Builder, held: Variable, index: Value, also_held: Value | None = None) -> None:
    """Swaps a reference to a sequence for one to its item. Another thread may have shortened it."""
    item = k.call_python("PySequence_GetItem", held.value, index)
    k.call_python("Py_DecRef", held.value)
    held.value = item
    with k.when(item == 0):
        k.call_python("PyErr_Clear")
        if also_held is not None:
            k.call_python("Py_DecRef", also_held)
        k.fail()
