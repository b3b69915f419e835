"""The ways into a workspace from Python: fill the first slots, run, and return the outputs.

They become CPython builtins, so each takes its `self` as its arguments and its argument as `part`.
"""

from __future__ import annotations

import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager

from dataflow.machine.words import FeedWord, Header, Slot, State, WorkspaceRequest
from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import Int
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.jit.kernel import python_kernel
from dataflow.native.runtime.arrays import NativeArray, python_type_of
from dataflow.native.runtime.stages import each_record, run_stages
from dataflow.native.runtime.state import (
    WordsOut,
    ask,
    call_workspace,
    describe_slot,
    empty_slot,
    slot_object,
    slot_words,
    take_lock,
    words_at,
)
from dataflow.native.runtime.walk import begin_run, walk
from tensor_map.dtypes import INT64
from tensor_map.memory.working_memory import PATIENCE, SHARE, WORTH_GIVING_BACK

_RAISED = 0
_RUNS_BEFORE_DROPPING = 4096  # an idle workspace, which a burst of callers has left


@python_kernel
def builtin_repeat(k: Builder) -> None:
    """`repeat(feeds)`, whose `self` is (idle.pop, idle, "state", idle.append).

    It runs on an idle workspace. It returns None if there is none, or a feed needs Python.
    """
    feeds, idle = k.part, _held(k, 1)
    with k.when(python_type_of(feeds) != k.address_of_python("PyDict_Type")):
        k.return_(_none(k))
    workspace = k.call_python("PyObject_CallNoArgs", _held(k, 0))
    with k.when(workspace == 0):
        k.call_python("PyErr_Clear")
        k.return_(_none(k))
    array = k.call_python("PyObject_GetAttr", workspace, _held(k, 2))
    state, outcome = words_at(NativeArray(array).data), k.variable(0)
    for fits in k.either(k.call(take_feeds, state=state, feeds=feeds) == 0):
        outcome.value = k.call(run_to_outputs, state=state) if fits else _none(k)
    k.call(end_run, state=state)
    with _error_set_aside(k, outcome.value == _RAISED):
        _drop_one_long_idle(k, state, idle)
        k.call_python("Py_DecRef", k.call_python("PyObject_CallOneArg", _held(k, 3), workspace))
    k.call_python("Py_DecRef", array)
    k.call_python("Py_DecRef", workspace)
    k.return_(outcome.value)


@python_kernel
def builtin_run(k: Builder) -> None:
    """`run(values)`, whose `self` is (state,). It takes a list that Python has checked."""
    state, outcome = words_at(NativeArray(_held(k, 0)).data), k.variable(_RAISED)
    with k.when(k.call(take_values, state=state, values=k.part) == 0):
        outcome.value = k.call(run_to_outputs, state=state)
    k.call(end_run, state=state)
    k.return_(outcome.value)


@python_kernel
def builtin_walk(k: Builder) -> None:
    """A bound step's `walk()`, whose `self` is (state, ...). The state's table is patched."""
    state = words_at(NativeArray(_held(k, 0)).data)
    with k.when(k.parts != 0):
        _refuse_call(k, state, WorkspaceRequest.REFUSE_ARGUMENTS)
    with k.when(_was_busy(k, state)):
        _refuse_call(k, state, WorkspaceRequest.REFUSE_OVERLAP)
    begin_run(state)
    status = k.call(walk, state=state, table=words_at(state[State.TABLE]))
    take_lock(k, state)
    state[State.IS_BUSY] = 0
    k.return_if(status != 0, _RAISED)
    k.return_(_none(k))


def _was_busy(k: Builder, state: Pointer) -> Value:
    """Marks it so. Under the GIL no other thread can come between a load and a store."""
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        place, one = (state + State.IS_BUSY).raw, k.constant(1)
        return one.like(k.emit.atomic_rmw("xchg", place, one.raw, "seq_cst")) != 0
    was_busy, state[State.IS_BUSY] = state[State.IS_BUSY] != 0, 1
    return was_busy


def _refuse_call(k: Builder, state: Pointer, request: WorkspaceRequest) -> None:
    """Through a state of its own, since another thread may be using the real one."""
    own = k.local(INT64, State.LENGTH)
    own[State.THREAD] = 0
    for field in (State.WORKSPACE, State.REQUESTS):
        own[field] = state[field]
    k.call(call_workspace, state=own, request=int(request))
    k.return_(_RAISED)


def _held(k: Builder, index: int) -> Value:
    """An item of the tuple that is the builtin's `self`."""
    return k.call_python("PyTuple_GetItem", k.arguments, index)


def _none(k: Builder) -> Value:
    """A new reference."""
    none = k.address_of_python("_Py_NoneStruct")
    k.call_python("Py_IncRef", none)
    return none


def _drop_one_long_idle(k: Builder, state: Pointer, idle: Value) -> None:
    has_company = k.call_python("PyObject_Size", idle) > 0
    state[State.RUNS_BESIDE_IDLE] = has_company.where(state[State.RUNS_BESIDE_IDLE] + 1, 0)
    with k.when(state[State.RUNS_BESIDE_IDLE] > _RUNS_BEFORE_DROPPING):
        state[State.RUNS_BESIDE_IDLE] = 0
        k.call_python("PySequence_DelItem", idle, 0)
        k.call_python("PyErr_Clear")  # without the GIL, another thread may have taken it


@contextmanager
def _error_set_aside(k: Builder, has_error: Value) -> Iterator[None]:
    """No function may be called while an exception is set."""
    parts = k.local(INT64, 3)
    with k.when(has_error):
        k.call_python("PyErr_Fetch", parts, parts + 1, parts + 2)
    yield
    with k.when(has_error):
        k.call_python("PyErr_Restore", parts[0], parts[1], parts[2])


def _feed_words(state: Pointer, number: Value) -> Pointer:
    return words_at(state[State.FEEDS]) + number * FeedWord.LENGTH


def _took_as_it_is(k: Builder, state: Pointer, number: Value, value: Value) -> Value:
    """Describes the slot, if the value is an array of the declared dtype that kernels can read."""
    took, kind = k.variable(0), _feed_words(state, number)[FeedWord.KIND]
    with k.when(python_type_of(value) == state[State.ARRAY_TYPE]):
        array, slot = NativeArray(value), slot_words(state, number)
        with k.when((array.scalar_type == kind) & array.is_clean):
            describe_slot(k, slot, kind, array.rank, array.shape)
            slot[Slot.ADDRESS], took.value = array.data, 1
    return took.value != 0


def _hold(k: Builder, state: Pointer, number: Value, value: Value) -> None:
    """The slot takes the reference over. A new frame's slots hold None."""
    reference = slot_object(state, number)
    earlier, reference[0] = reference[0], value
    with k.when(earlier != 0):
        k.call_python("Py_DecRef", earlier)


@python_kernel
def take_values(k: Builder, state: WordsOut, values: Int) -> None:
    with k.loop(state[State.FEED_COUNT]) as number:
        value = k.call_python("PySequence_GetItem", values, number)
        k.fail_if(value == 0)
        _hold(k, state, number, value)
        with k.when(~_took_as_it_is(k, state, number, value)):
            ask(k, state, WorkspaceRequest.DESCRIBE_SLOT, number)


@python_kernel
def take_feeds(k: Builder, state: WordsOut, feeds: Int) -> None:
    """Fails, with no exception, on anything unusual. Python then converts it or names the fault."""
    k.fail_if(k.call_python("PyDict_Size", feeds) != state[State.FEED_COUNT])
    with k.loop(state[State.FEED_COUNT]) as number:
        feed, slot = _feed_words(state, number), slot_words(state, number)
        value = k.call_python("PyObject_GetItem", feeds, feed[FeedWord.NAME])
        with k.when(value == 0):
            k.call_python("PyErr_Clear")
            k.fail()
        for is_plain in k.either(_took_as_it_is(k, state, number, value)):
            if is_plain:
                _hold(k, state, number, value)
            else:
                is_converted = _converted(k, state, number, value)
                k.call_python("Py_DecRef", value)
                k.fail_if(~is_converted)
        rank, sizes = feed[FeedWord.RANK], words_at(feed[FeedWord.SHAPE])
        k.fail_if((rank >= 0) & (rank != slot[Slot.RANK]))
        with k.loop(rank) as axis:
            k.fail_if((sizes[axis] >= 0) & (sizes[axis] != slot[axis + Slot.LENGTH]))
        with k.when(feed[FeedWord.IS_TEXT] != 0):
            _require_text(k, slot)


def _converted(k: Builder, state: Pointer, number: Value, value: Value) -> Value:
    """Whether the feed's converter for such a value has filled the slot."""
    feed, taken, status = (
        _feed_words(state, number),
        k.variable(python_type_of(value)),
        k.variable(1),
    )
    with k.when(taken.value == state[State.ARRAY_TYPE]):
        taken.value = NativeArray(value).scalar_type
    pairs, index = words_at(feed[FeedWord.CONVERTERS]), k.variable(0)
    with k.while_(lambda: pairs[index.value] != 0):
        with k.when(pairs[index.value + 1] == taken.value):
            k.call(empty_slot, state=state, number=number)
            arguments = k.as_words([state, feed, number, value])
            status.value = k.call_address(pairs[index.value], arguments, 0, 1)
        index.value += 2
    return status.value == 0


def _require_text(k: Builder, slot: Pointer) -> None:
    items, count = words_at(slot[Slot.ADDRESS]), k.variable(1)
    with k.loop(slot[Slot.RANK]) as axis:
        count.value *= slot[axis + Slot.LENGTH]
    with k.loop(count.value) as index:
        k.fail_if(items[index] == 0)
        k.fail_if(python_type_of(items[index]) != k.address_of_python("PyUnicode_Type"))


@python_kernel
def run_to_outputs(k: Builder, state: WordsOut) -> None:
    """Returns a new list of the outputs, or `_RAISED`. It holds the GIL again by then."""
    state[State.DEMAND] = state[State.TABLE] = 0
    status = k.call(run_stages, state=state)
    take_lock(k, state)
    highest = state[State.HIGHEST_DEMAND] = state[State.HIGHEST_DEMAND].at_least(
        state[State.DEMAND]
    )
    k.return_if(status != 0, _RAISED)
    table = words_at(state[State.TABLE])
    first = table + table[Header.OUTPUTS]
    outputs = k.call_python("PyList_New", table[Header.PATCHES] - table[Header.OUTPUTS])
    k.return_if(outputs == 0, _RAISED)
    with each_record(k, table, Header.OUTPUTS, 1) as output:
        reference = slot_object(state, output[0])
        index = (output.address - first.address) // INT64.itemsize
        k.call_python("PyList_SetItem", outputs, index, reference[0])  # which takes it over
        reference[0] = 0
    with k.when(highest > WORTH_GIVING_BACK), k.when(_is_wasteful(state, highest)):
        request = int(WorkspaceRequest.GIVE_MEMORY_BACK)
        with k.when(k.call(call_workspace, state=state, request=request) != 0):
            k.call_python("Py_DecRef", outputs)
            k.return_(_RAISED)
    k.return_(outputs)


def _is_wasteful(state: Pointer, highest: Value) -> Value:
    is_small = state[State.DEMAND] <= highest // SHARE
    state[State.SMALL_RUNS] = is_small.where(state[State.SMALL_RUNS] + 1, 0)
    return (state[State.SMALL_RUNS] >= PATIENCE) | (state[State.KEEPS_MEMORY] == 0)


@python_kernel
def end_run(k: Builder, state: WordsOut) -> None:
    """Empties every slot, so that nothing keeps a feed or a result."""
    with k.loop(state[State.SLOT_COUNT]) as number:
        slot = slot_words(state, number)
        with k.when((slot[Slot.KIND] | slot[Slot.OWNER] | slot_object(state, number)[0]) != 0):
            k.call(empty_slot, state=state, number=number)
    state[State.HELD] = 0
