"""A workspace's state inside a kernel: the GIL, the requests to Python, and the slots."""

from __future__ import annotations

from typing import Annotated

from dataflow.machine.words import SLOT_WORDS, Owner, Slot, State, WorkspaceRequest
from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import Int, Out
from dataflow.native.codegen.values import Operand, Pointer, Value
from dataflow.native.jit.kernel import python_kernel
from dataflow.native.runtime.arrays import NativeArray
from tensor_map.dtypes import INT64

WordsOut = Annotated[Out, INT64]


def words_at(address: Value) -> Pointer:
    return Pointer.at(address, INT64)


def take_lock(k: Builder, state: Pointer) -> None:
    """The GIL is taken only when something needs it, and kept until there is work again."""
    with k.when(state[State.THREAD] != 0):
        k.call_python("PyEval_RestoreThread", state[State.THREAD])
        state[State.THREAD] = state[State.WORK] = 0


def call_object(k: Builder, function: Value) -> Value:
    """Calls a Python callable with no argument, and says whether it returned."""
    result = k.call_python("PyObject_CallNoArgs", function)
    k.call_python("Py_DecRef", result)
    return result != 0


@python_kernel
def call_workspace(k: Builder, state: WordsOut, request: Int) -> None:
    """It fails with the method's exception set."""
    take_lock(k, state)
    name = k.call_python("PyTuple_GetItem", state[State.REQUESTS], request)
    method = k.call_python("PyObject_GetAttr", state[State.WORKSPACE], name)
    k.fail_if(method == 0)
    has_returned = call_object(k, method)
    k.call_python("Py_DecRef", method)
    k.fail_if(~has_returned)


def ask(k: Builder, state: Pointer, request: WorkspaceRequest, subject: Operand = 0) -> None:
    """The kernel fails if Python raises. The slots and the places may have moved afterwards."""
    state[State.SUBJECT] = subject
    k.fail_if(k.call(call_workspace, state=state, request=int(request)) != 0)


def slot_words(state: Pointer, number: Value) -> Pointer:
    return words_at(state[State.SLOTS]) + number * SLOT_WORDS


def slot_object(state: Pointer, number: Value) -> Pointer:
    """Where the slot has its reference."""
    return words_at(state[State.SLOT_OBJECTS]) + number


@python_kernel
def empty_slot(k: Builder, state: WordsOut, number: Int) -> None:
    """It takes the GIL only if the slot has an object."""
    slot, reference = slot_words(state, number), slot_object(state, number)
    with k.when(slot[Slot.OWNER] == Owner.SLOT):
        k.call_address(state[State.FREE], slot[Slot.ADDRESS])
    state[State.HELD] -= slot[Slot.BYTES]
    slot[Slot.OWNER] = slot[Slot.BYTES] = slot[Slot.KIND] = 0
    held = reference[0]
    with k.when(held != 0):
        take_lock(k, state)
        reference[0] = 0
        k.call_python("Py_DecRef", held)


def describe_slot(k: Builder, slot: Pointer, kind: Value, rank: Value, shape: Pointer) -> None:
    slot[Slot.KIND], slot[Slot.RANK] = kind, rank
    with k.loop(rank) as axis:
        slot[axis + Slot.LENGTH] = shape[axis]


def new_array(k: Builder, state: Pointer, number: Value, dtype: Value) -> Value:
    """Fills an empty slot, which is described already. Says whether there was the memory."""
    slot = slot_words(state, number)
    k.call_python("Py_IncRef", dtype)  # NumPy takes this reference over
    form = (state[State.ARRAY_TYPE], dtype, slot[Slot.RANK], slot + Slot.LENGTH)
    made = k.call_address(state[State.NEW_ARRAY], *form, 0, 0, 0, 0)
    slot_object(state, number)[0] = made
    for is_made in k.either(made != 0):
        if is_made:
            slot[Slot.ADDRESS] = NativeArray(made).data
        else:
            k.call_python("PyErr_Clear")
    return made != 0
