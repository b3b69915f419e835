"""Writes a stage's actions as the words of a table, once for each plan."""

from __future__ import annotations

import itertools
import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from dataflow.native.jit.calls import Argument, CompiledKernel, Inside
from dataflow.native.runtime.entry import Content
from dataflow.native.runtime.walk import RECORD_HEADER, Header, Instruction
from dataflow.planning.actions import Action, Branch, Operation, Repeat, operations_in
from tensor_map.dimensions import maximum, minimum
from tensor_map.dtypes import FLOAT32, INT64, STRING, Array
from tensor_map.entries import Buffer, Entry, Home
from tensor_map.memory import address_of
from tensor_map.recording import is_recorded

_LONG = 1_000_000  # multiply-adds; handing the GIL over costs more than shorter runs do
_BETWEEN_POLLS = 20 * _LONG  # how much a loop does before it lets Ctrl-C through
_WORK_PER_ELEMENT, _WORK_PER_STEP = 8, 100
_USUAL_ITERATIONS = 1000

#: The contents whose feeds may have another type, and that type.
_CONVERTED = {FLOAT32: (Content.FLOAT32, np.float64), INT64: (Content.INT64, np.int32)}


class Encoder:
    """A word is an integer or a recorded size. Addresses that only binding can tell are offsets."""

    def __init__(
        self, actions: Sequence[Action], inputs: list[Entry], results: list[Entry]
    ) -> None:
        self.words: list[int] = [0] * len(Header)
        #: The positions of the words that point into the arena, the table itself, and objects.
        self.in_arena: list[tuple[int, Buffer]] = []
        self.in_table: list[int] = []
        self.in_objects: list[tuple[int, Entry]] = []
        self.operations: dict[int, Operation] = {}  # by the position of each of their records
        self.python_steps: list[list[Operation]] = []  # after the one that loops poll
        self.arrays: list[Array] = []  # that the calls were given
        self._in_slots: dict[int, list[int]] = defaultdict(list)
        self._in_sizes: dict[Buffer, list[int]] = defaultdict(list)
        self._add_holding_lock(actions)
        self.words.append(Instruction.END)
        self._add_sizes()
        self.words[Header.INPUT_COUNT], self.words[Header.RESULT_COUNT] = len(inputs), len(results)
        self.words[Header.SLOTS] = len(self.words)
        for slot, entry in enumerate(inputs + results):
            self._describe(slot, entry)

    def _add_holding_lock(self, actions: Sequence[Action]) -> None:
        for needs_lock, group in itertools.groupby(actions, _needs_lock):
            run = list(group)
            worthwhile = 0 if needs_lock else minimum(_work_of(run) // _LONG, 1)
            releases = is_recorded(worthwhile) or worthwhile > 0
            if releases:
                self._record(Instruction.RELEASE_LOCK, [worthwhile])
            self._add(run, holding_lock=needs_lock)
            if releases:
                self._record(Instruction.TAKE_LOCK, [])

    def _add(self, actions: Sequence[Action], holding_lock: bool) -> None:
        for is_numpy, group in itertools.groupby(actions, _is_numpy_step):
            run: list[Any] = list(group)
            if is_numpy:
                self.python_steps.append(run)
                self._record(Instruction.PYTHON, [len(self.python_steps)])
                continue
            for action in run:
                if isinstance(action, Branch):
                    self._add_branch(action, holding_lock)
                elif isinstance(action, Repeat):
                    self._add_loop(action, holding_lock)
                else:
                    for call in action.calls:
                        self.operations[self._record(call.kernel.address, call.arguments)] = action

    def _add_inside(self, actions: Sequence[Action], holding_lock: bool) -> None:
        if holding_lock:
            self._add_holding_lock(actions)
        else:
            self._add(actions, holding_lock=False)

    def _add_branch(self, branch: Branch, holding_lock: bool) -> None:
        test = self._record(Instruction.JUMP_UNLESS, [branch.condition])
        self._add_inside(branch.arms[0], holding_lock)
        leave = self._record(Instruction.JUMP, [])
        self._aim(test, len(self.words))
        self._add_inside(branch.arms[1], holding_lock)
        self._aim(leave, len(self.words))

    def _add_loop(self, loop: Repeat, holding_lock: bool) -> None:
        test = self._record(Instruction.JUMP_UNLESS, [loop.condition])
        self._add_inside(loop.body, holding_lock)
        period = 1 if holding_lock else maximum(_BETWEEN_POLLS // _work_of(loop.body), 1)
        self._aim(self._record(Instruction.JUMP_BACK, [period, period]), test)
        self._aim(test, len(self.words))

    def _aim(self, jump: int, target: int) -> None:
        self.words[jump + 1] = target - jump

    def _record(self, kind: int, arguments: Sequence[Argument]) -> int:
        position = len(self.words)
        self.words += (kind, RECORD_HEADER + len(arguments))
        for argument in arguments:
            self.words.append(argument if type(argument) is int else self._word(argument))
        return position

    def _word(self, argument: Any) -> int:
        """For the next position."""
        if isinstance(argument, Entry):
            return self._address(argument, 0)
        if isinstance(argument, Inside):
            return self._address(argument.entry, argument.element)
        if isinstance(argument, np.ndarray):
            self.arrays.append(argument)
        word: int = argument if is_recorded(argument) else _plain_word(argument)
        return word

    def _address(self, entry: Entry, element: int) -> int:
        buffer, position = entry.buffer, len(self.words)
        if buffer is None:
            assert entry.value is not None
            self.arrays.append(entry.value)
            return _plain_word(entry.value) + element * entry.dtype.itemsize
        if buffer.home is Home.OBJECTS:
            self.in_objects.append((position, entry))
            return element * entry.dtype.itemsize
        offset = (entry.start + element) * entry.dtype.itemsize
        if buffer.home is Home.CONSTANT:
            return _plain_word(buffer.elements) + offset
        if buffer.home is Home.ARENA:
            self.in_arena.append((position, buffer))
        elif buffer.home is Home.EXTERNAL:
            self._in_slots[buffer.index].append(position)
        else:
            self._in_sizes[buffer].append(position)
        return offset

    def _add_sizes(self) -> None:
        """A tensor of recorded sizes lies in the table, where they are filled in like any other."""
        for buffer, positions in self._in_sizes.items():
            for position in positions:
                self.words[position] += len(self.words) * INT64.itemsize
            self.in_table += positions
            sizes = list(buffer.elements)
            if buffer.dtype.itemsize == 4:  # two in a word, the first in the low half
                pairs = itertools.zip_longest(sizes[::2], sizes[1::2], fillvalue=0)
                sizes = [low % 2**32 + high * 2**32 for low, high in pairs]
            self.words += sizes

    def _describe(self, slot: int, entry: Entry) -> None:
        content, other_type = _CONVERTED.get(entry.dtype, (Content.NUMBERS, None))
        if entry.dtype == STRING:
            content = Content.TEXT if entry.is_tensor else Content.NO_TENSOR
        uses = self._in_slots[slot]
        # The stage's entry keeps its dtype alive, and that its type.
        self.words += (content, id(entry.dtype), id(entry.dtype.type), id(other_type))
        self.words += (entry.size, entry.rank, len(uses), *entry.shape)
        for position in uses:
            self.words += (position, self.words[position])


def _plain_word(argument: Any) -> int:
    """Of an argument that is no entry."""
    if isinstance(argument, np.ndarray):
        return address_of(argument)
    if isinstance(argument, CompiledKernel):
        return argument.address
    if isinstance(argument, float):
        return int(struct.unpack("q", struct.pack("d", argument))[0])
    return int(argument or 0)


def _is_numpy_step(action: Action) -> bool:
    return isinstance(action, Operation) and not action.is_native


def _needs_lock(action: Action) -> bool:
    """Text needs it too: without it, another thread could free a string that a feed holds."""
    return any(
        operation.calls is None
        or any(call.kernel.needs_lock for call in operation.calls)
        or any(entry.dtype == STRING for entry in operation.entries)
        for operation in operations_in([action])
    )


def _work_of(actions: Sequence[Action]) -> int:
    total = 0
    for action in actions:
        if isinstance(action, Branch):
            total += maximum(*map(_work_of, action.arms))
        elif isinstance(action, Repeat):
            total += _work_of(action.body) * _USUAL_ITERATIONS
        else:
            written = action.outputs[0].size if action.outputs[0] is not None else 0
            work = sum(call.work for call in action.calls or ())
            total += work + written * _WORK_PER_ELEMENT + _WORK_PER_STEP
    return total
