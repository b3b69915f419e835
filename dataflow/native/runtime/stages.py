"""The native loop over a run's stages. It goes to Python only for what it has not met before."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from dataflow.machine.words import Header, Making, Owner, ResultWord, Slot, State, WorkspaceRequest
from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.jit.kernel import python_kernel
from dataflow.native.runtime.sizes import registers_of, try_table
from dataflow.native.runtime.state import (
    WordsOut,
    ask,
    describe_slot,
    empty_slot,
    new_array,
    slot_object,
    slot_words,
    take_lock,
    words_at,
)
from dataflow.native.runtime.walk import begin_run, walk
from tensor_map.dtypes import UINT8
from tensor_map.memory.large_results import LARGE_RESULT_BYTES


@python_kernel
def run_stages(k: Builder, state: WordsOut) -> None:
    """Runs on the feeds in the first slots. The state's table is then the last stage's.

    It fails with a Python exception set. Either way it may have given up the GIL.
    """
    begin_run(state)
    place = k.variable(0)
    with k.while_(lambda: place.value >= 0):
        table = _table_at(k, state, place.value)
        _make_room(k, state, table)
        with k.when(table[Header.PATCHED_FOR] != state[State.GENERATION]):
            _patch(k, state, table)
        _make_results(k, state, table)
        with each_record(k, table, Header.USES, 3) as use:
            # A list or dict has no elements: a kernel gets the place of the slot's reference.
            address, cell = slot_words(state, use[1])[Slot.ADDRESS], slot_object(state, use[1])
            table[use[0]] = (address == 0).where(cell.address, address) + use[2]
        status = k.call(walk, state=state, table=table)
        _release_objects(k, state, table)
        k.fail_if(status != 0)
        with each_record(k, table, Header.MOVES, 2) as move:
            _move(k, state, move[0], move[1])
        with each_record(k, table, Header.RELEASES, 1) as release:
            k.call(empty_slot, state=state, number=release[0])
        place.value = table[Header.FOLLOWING]


@contextmanager
def each_record(k: Builder, table: Pointer, section: int, width: int) -> Iterator[Pointer]:
    with k.loop(table[section], table[section + 1], width) as position:
        yield table + position


def _table_at(k: Builder, state: Pointer, place: Value) -> Pointer:
    """The workspace raises rather than let this go round for ever."""
    address, is_found = k.variable(words_at(state[State.PLACES])[place]), k.variable(0)
    with k.while_(lambda: is_found.value == 0):
        for is_past_the_last in k.either(address.value == 0):
            if is_past_the_last:
                ask(k, state, WorkspaceRequest.FIND_STAGE, place)
                address.value = words_at(state[State.PLACES])[place]
            else:
                table = words_at(address.value)
                fits = k.call(try_table, state=state, table=table) == 0
                is_found.value = fits.where(1, 0)
                address.value = fits.where(address.value, table[Header.NEXT])
    state[State.TABLE] = address.value
    return words_at(address.value)


def _need(table: Pointer, field: int) -> Value:
    return registers_of(table)[table[field]]


def _free_room(state: Pointer) -> Value:
    return state[State.ROOM] - state[State.HELD] - state[State.ARENA_BYTES]


def _make_room(k: Builder, state: Pointer, table: Pointer) -> None:
    arena, external = _need(table, Header.ARENA_BYTES), _need(table, Header.EXTERNAL_BYTES)
    is_short = (arena > state[State.ARENA_BYTES]) | (external > _free_room(state))
    with k.when(is_short | (_need(table, Header.OBJECT_COUNT) > state[State.OBJECT_COUNT])):
        ask(k, state, WorkspaceRequest.MAKE_ROOM)
    state[State.DEMAND] = state[State.DEMAND].at_least(arena + external)


def _patch(k: Builder, state: Pointer, table: Pointer) -> None:
    table[Header.ARENA], table[Header.OBJECTS] = state[State.ARENA], state[State.OBJECTS]
    registers = registers_of(table)
    with each_record(k, table, Header.PATCHES, 3) as patch:
        table[patch[0]] = registers[patch[1]] + table[patch[2]]
    with k.when(table[Header.HAS_STEPS] != 0):
        ask(k, state, WorkspaceRequest.BIND_STEPS)
    table[Header.PATCHED_FOR] = state[State.GENERATION]


def _make_results(k: Builder, state: Pointer, table: Pointer) -> None:
    position = k.variable(table[Header.RESULTS])
    with k.while_(lambda: position.value < table[Header.USES]):
        result = table + position.value
        number, nbytes = result[ResultWord.SLOT], result[ResultWord.BYTES]
        slot, rank = slot_words(state, number), result[ResultWord.RANK]
        is_filled = (slot[Slot.KIND] != 0) | (slot_object(state, number)[0] != 0)
        with k.when(is_filled & (result[ResultWord.MAKING] != Making.GROWING)):
            k.call(empty_slot, state=state, number=number)
        for making in k.cases(result[ResultWord.MAKING], Making):
            if making == Making.GROWING:
                with k.when(nbytes > slot[Slot.BYTES]):
                    _grow(k, state, number, nbytes)
            elif making == Making.BYTES:
                _own_bytes(state, slot, _allocate(k, state, nbytes), nbytes)
            elif making == Making.CELL:
                slot[Slot.ADDRESS] = slot_object(state, number).address
        describe_slot(k, slot, result[ResultWord.KIND], rank, result + ResultWord.LENGTH)
        with k.when(result[ResultWord.MAKING] == Making.ARRAY):
            _make_array(k, state, number, result)
        position.value += rank + ResultWord.LENGTH


def _make_array(k: Builder, state: Pointer, number: Value, result: Pointer) -> None:
    nbytes = result[ResultWord.BYTES]
    for is_large in k.either(nbytes >= LARGE_RESULT_BYTES):
        if is_large:
            ask(k, state, WorkspaceRequest.MAKE_LARGE_RESULT, number)
            continue
        take_lock(k, state)
        with k.when(~new_array(k, state, number, result[ResultWord.DTYPE])):
            ask(k, state, WorkspaceRequest.REFUSE_MEMORY, nbytes)
        slot_words(state, number)[Slot.BYTES] = nbytes
        state[State.HELD] += nbytes


def _allocate(k: Builder, state: Pointer, nbytes: Value) -> Value:
    address = k.call_address(state[State.ALLOCATE], nbytes)
    with k.when(address == 0):
        ask(k, state, WorkspaceRequest.REFUSE_MEMORY, nbytes)
    return address


def _own_bytes(state: Pointer, slot: Pointer, address: Value, nbytes: Value) -> None:
    slot[Slot.ADDRESS], slot[Slot.BYTES], slot[Slot.OWNER] = address, nbytes, int(Owner.SLOT)
    state[State.HELD] += nbytes


def _grow(k: Builder, state: Pointer, number: Value, nbytes: Value) -> None:
    """Its capacity doubles while the limit has room for that, beside the bytes that it copies."""
    slot = slot_words(state, number)
    free = _free_room(state) - nbytes
    with k.when(free < 0):
        ask(k, state, WorkspaceRequest.REFUSE_MEMORY, nbytes)
    capacity = nbytes + nbytes.at_most(free >> 1)
    address = _allocate(k, state, capacity)
    k.copy(Pointer.at(address, UINT8), Pointer.at(slot[Slot.ADDRESS], UINT8), slot[Slot.BYTES])
    k.call(empty_slot, state=state, number=number)
    _own_bytes(state, slot, address, capacity)


def _release_objects(k: Builder, state: Pointer, table: Pointer) -> None:
    """Lets go of the stage's text, lists and dicts. NumPy reads a null as None."""
    objects = words_at(table[Header.OBJECTS])
    with k.loop(_need(table, Header.OBJECT_COUNT)) as index:
        take_lock(k, state)
        held, objects[index] = objects[index], 0
        k.call_python("Py_DecRef", held)


def _move(k: Builder, state: Pointer, source: Value, target: Value) -> None:
    k.call(empty_slot, state=state, number=target)
    old, new = slot_words(state, source), slot_words(state, target)
    with k.loop(old[Slot.RANK] + Slot.LENGTH) as index:
        new[index] = old[index]
    old[Slot.OWNER] = old[Slot.BYTES] = old[Slot.KIND] = 0
    slot_object(state, target)[0], slot_object(state, source)[0] = slot_object(state, source)[0], 0
