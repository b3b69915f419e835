"""Writes a stage as the words of a table, once for each plan."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dataflow.machine.table import KindOf, Steps, Table
from dataflow.machine.words import CALL_HEADER, Control, Header, Making
from dataflow.native.jit.calls import Call, CompiledKernel, Inside
from dataflow.native.runtime.walk import LONG
from dataflow.planning.actions import Action, Branch, Operation, Repeat
from dataflow.planning.stage import Input, Result, Stage, Storage
from tensor_map.dtypes import INT64, STRING
from tensor_map.memory.entries import Buffer, Entry, Home
from tensor_map.process.deferred import Deferred
from tensor_map.sizes.dimensions import minimum
from tensor_map.sizes.recording import value_of

_WORK_PER_ELEMENT, _WORK_PER_STEP = 8, 100
_MOST_WORK = 100 * LONG  # more would change nothing, and sums of it might overflow
_MAKING = {
    Storage.BYTES: Making.BYTES,
    Storage.OBJECT: Making.ARRAY,
    Storage.GROWING: Making.GROWING,
}


class _LockedCall(NamedTuple):
    operation: Operation
    call: Call
    needs_lock: bool


def table_of(stage: Stage) -> Table:
    """The stage's recording must be active."""
    return _Encoder(stage).finish()


class _Encoder:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.register_of = stage.recording.register_of
        self.words: list[int] = [0] * Header.LENGTH
        self.kernel_steps: dict[int, list[Operation]] = {}
        self.python_steps: dict[int, list[Operation]] = {}
        self._links: list[tuple[int, int]] = []  # a position, and the number of a referent
        self._numbers: dict[Hashable, int] = {}
        self._referents: list[Any] = []
        self._patches: list[tuple[int, int, int]] = []  # a position, a size and a base
        self._uses: list[tuple[int, int, int]] = []  # a position, a slot and an offset
        #: Addresses inside what lies after the calls, each with its position and its offset.
        self._in_sizes: list[tuple[int, int, Buffer]] = []
        self._in_constants: list[tuple[int, int, Any]] = []

    def finish(self) -> Table:
        stage, words = self.stage, self.words
        self._add_actions(stage.actions)
        words.append(Control.END)
        self._add_data()
        words[Header.FOLLOWING] = -1 if stage.following is None else stage.following
        words[Header.HAS_STEPS] = bool(self.python_steps)
        words[Header.ARENA_BYTES] = self.register_of(stage.arena.layout.nbytes)
        words[Header.OBJECT_COUNT] = self.register_of(stage.arena.object_count)
        words[Header.EXTERNAL_BYTES] = self.register_of(stage.external_bytes)
        self._add_sections()
        positions, which = np.array(self._links, np.intp).reshape(-1, 2).T
        python_steps, kernel_steps = (
            Deferred.of(Steps(operations, stage.arena, stage.recording.token))
            for operations in (self.python_steps, self.kernel_steps)
        )
        loop = None if stage.loop is None else str(stage.loop)
        linked = (positions.copy(), which.copy(), self._referents)
        return Table(
            np.array(words, INT64), *linked, stage.slot_count, python_steps, kernel_steps, loop
        )

    def _add_sections(self) -> None:
        """All arithmetic is done by now. The patches come late, since other sections add some."""
        stage, program = self.stage, self.stage.recording.program
        self._begin(Header.INPUTS)
        for wanted in stage.inputs:
            self._add_input(wanted)
        self._begin(Header.INSTRUCTIONS, *program.instructions)
        self._begin(Header.RESULTS)
        for result in stage.results:
            self._add_result(result)
        self._begin(Header.USES)
        for use in self._uses:
            self._add_sizes(use)
        self._begin(Header.MOVES, *stage.moves)
        self._begin(Header.RELEASES, stage.releases)
        self._begin(Header.OUTPUTS, stage.outputs)
        patches = [(at, self.register_of(size), base) for at, size, base in self._patches]
        self._begin(Header.PATCHES, *patches)
        self._begin(Header.CONSTANTS, program.constants)
        self._begin(Header.REGISTERS, [0] * program.size_count)

    def _begin(self, section: int, *records: Iterable[int]) -> None:
        self.words[section] = len(self.words)
        self.words += itertools.chain.from_iterable(records)

    def _add_input(self, wanted: Input) -> None:
        """The registers of a shape follow each other, and so do those of elements."""
        self.words.append(wanted.slot)
        self._link(KindOf(wanted.kind))
        self.words += (len(wanted.shape), min(wanted.shape, default=0))
        self.words += (len(wanted.elements), min(wanted.elements, default=0))
        self.words.append(getattr(wanted.kind, "itemsize", 0))

    def _add_result(self, result: Result) -> None:
        entry = result.entry
        self.words += (result.slot, _MAKING[result.storage] if entry.is_tensor else Making.CELL)
        self._link(KindOf(entry.dtype))
        self._link(entry.dtype)
        self._add_sizes([result.nbytes, entry.rank, *entry.shape])

    def _add_actions(self, actions: Sequence[Action]) -> None:
        for is_native, group in itertools.groupby(actions, _has_kernels):
            run: list[Any] = list(group)
            if is_native:
                self._add_kernels(run)
            else:
                self._add_others(run)

    def _add_others(self, actions: Sequence[Action]) -> None:
        for kind, group in itertools.groupby(actions, type):
            run: list[Any] = list(group)
            if kind is Operation:
                self._control(Control.PYTHON, len(self.python_steps))
                self.python_steps[len(self.python_steps)] = run
            for action in run:
                if isinstance(action, Branch):
                    self._add_branch(action)
                elif isinstance(action, Repeat):
                    self._add_loop(action)

    def _add_kernels(self, operations: Sequence[Operation]) -> None:
        calls = itertools.chain.from_iterable(map(_with_locks, operations))
        for needs_lock, group in itertools.groupby(calls, lambda one: one.needs_lock):
            run = list(group)
            if needs_lock:
                self._control(Control.TAKE_LOCK)
            else:
                self._control(Control.WORK, minimum(_work_of(run), _MOST_WORK))
            for operation, call, _ in run:
                self.kernel_steps[len(self.words)] = [operation]
                self._link(call.kernel.symbol)
                self._add_arguments(call.arguments)

    def _add_branch(self, branch: Branch) -> None:
        test = self._control(Control.JUMP_UNLESS, branch.condition)
        self._add_actions(branch.arms[0])
        leave = self._control(Control.JUMP)
        self._aim(test, len(self.words))
        self._add_actions(branch.arms[1])
        self._aim(leave, len(self.words))

    def _add_loop(self, loop: Repeat) -> None:
        test = self._control(Control.JUMP_UNLESS, loop.condition)
        self._add_actions(loop.body)
        self._aim(self._control(Control.JUMP), test)
        self._aim(test, len(self.words))

    def _aim(self, jump: int, target: int) -> None:
        self.words[jump + 1] = target - jump

    def _control(self, control: Control, *arguments: Any) -> int:
        position = len(self.words)
        self.words.append(control)
        self._add_arguments(arguments)
        return position

    def _add_arguments(self, arguments: Sequence[Any]) -> None:
        self.words.append(CALL_HEADER + len(arguments))
        for argument in arguments:
            if type(argument) is int:
                self.words.append(argument)
            elif isinstance(argument, Entry):
                self._add_address(argument, 0)
            elif isinstance(argument, Inside):
                self._add_address(argument.entry, argument.element)
            elif isinstance(argument, np.ndarray):
                self._link(argument)
            elif isinstance(argument, CompiledKernel):
                self._link(argument.symbol)
            elif isinstance(argument, float):
                self.words += struct.unpack("q", struct.pack("d", argument))
            else:
                self._add_sizes([0 if argument is None else argument])

    def _add_sizes(self, sizes: Iterable[int]) -> None:
        for size in sizes:
            if self.stage.recording.owns(size):
                self._patch(size, Header.ZERO)
            else:
                self.words.append(int(value_of(size)))

    def _patch(self, size: int, base: int) -> None:
        self._patches.append((len(self.words), size, base))
        self.words.append(0)

    def _link(self, referent: Any, offset: int = 0) -> None:
        key: Any = id(referent) if isinstance(referent, np.ndarray) else (type(referent), referent)
        if key not in self._numbers:
            self._numbers[key] = len(self._referents)
            self._referents.append(referent)
        self._links.append((len(self.words), self._numbers[key]))
        self.words.append(offset)

    def _add_address(self, entry: Entry, element: int) -> None:
        buffer, arena, position = entry.buffer, self.stage.arena, len(self.words)
        offset = (entry.start + element) * entry.dtype.itemsize
        if buffer is None and not self.stage.recording.owns(offset):
            self._link(entry.value, offset)
        elif buffer is None or buffer.home is Home.CONSTANT:
            elements = entry.value if buffer is None else buffer.elements
            self._in_constants.append((position, offset, elements))
            self.words.append(0)
        elif buffer.home is Home.ARENA:
            self._patch(arena.layout.offsets[buffer.index] + offset, Header.ARENA)
        elif buffer.home is Home.OBJECTS:
            self._patch(
                arena.object_starts[buffer.index] * STRING.itemsize + offset, Header.OBJECTS
            )
        elif buffer.home is Home.EXTERNAL:
            self._uses.append((position, buffer.index, offset))
            self.words.append(0)
        else:
            self._in_sizes.append((position, offset, buffer))
            self.words.append(0)

    def _add_data(self) -> None:
        """The constants' addresses that patches add to, and the tensors of recorded sizes."""
        for position, offset, elements in self._in_constants:
            self._patches.append((position, offset, len(self.words)))
            self._link(elements)
        starts: dict[Buffer, int] = {}
        for position, offset, buffer in self._in_sizes:
            if buffer not in starts:
                starts[buffer] = len(self.words) * INT64.itemsize
                self._add_sizes(_in_words(buffer))
            self._patches.append((position, starts[buffer] + offset, Header.SELF))


def _in_words(buffer: Buffer) -> list[int]:
    sizes = list(buffer.elements)
    if buffer.dtype.itemsize == INT64.itemsize:
        return sizes
    pairs = itertools.zip_longest(sizes[::2], sizes[1::2], fillvalue=0)
    return [low % 2**32 + high * 2**32 for low, high in pairs]  # the first is the low half


def _has_kernels(action: Action) -> bool:
    return isinstance(action, Operation) and action.is_native


def _with_locks(operation: Operation) -> list[_LockedCall]:
    """Without the GIL, another thread could free a string that a feed holds.

    So it is held from the operation's first call that touches an object to its last.
    """
    calls = operation.calls or ()
    touching = [place for place, call in enumerate(calls) if _touches_objects(call)]
    locked = range(touching[0], touching[-1] + 1) if touching else ()
    return [_LockedCall(operation, call, place in locked) for place, call in enumerate(calls)]


def _touches_objects(call: Call) -> bool:
    entries = (one.entry if isinstance(one, Inside) else one for one in call.arguments)
    return call.kernel.needs_lock or any(
        isinstance(one, Entry | np.ndarray) and one.dtype == STRING for one in entries
    )


def _work_of(calls: Sequence[_LockedCall]) -> int:
    total = _WORK_PER_STEP * len(calls) + sum(one.call.work for one in calls)
    for operation in dict.fromkeys(one.operation for one in calls):
        if operation.outputs[0] is not None:
            total += operation.outputs[0].size * _WORK_PER_ELEMENT
    return total
