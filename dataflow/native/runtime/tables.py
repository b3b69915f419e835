"""Runs of native actions, encoded once for each plan as tables for the walk."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Sequence

import numpy as np

from dataflow.native.jit.calls import Argument, CompiledKernel, Inside
from dataflow.native.runtime.walk import FAILED_AT, HEADER, JUMP, JUMP_UNLESS, RELEASES_LOCK, walker
from dataflow.planning.stage import Action, Branch, Operation
from nodes.node import Step
from tensor_map import memory
from tensor_map.dtypes import INT64, Array
from tensor_map.entries import Entry
from tensor_map.mapping import TensorMap

_LONG = 1_000_000  # multiply-adds; handing the interpreter's lock over costs more than shorter runs
_WORK_PER_ELEMENT = 8


class Table:
    """Addresses in a stage's block are kept as offsets, and completed by `bind`."""

    def __init__(self, actions: Sequence[Action]) -> None:
        self.operations: dict[int, Operation] = {}  # by the position of each of their records
        self._words = [0] * HEADER
        self._relocated: list[int] = []
        self._stages: list[int] = []
        self._work = 0
        self._add(actions)
        self._words[RELEASES_LOCK] = self._work > _LONG
        self.words = np.array([*self._words, 0], INT64)
        self.relocated, self.stages = np.array([self._relocated, self._stages], INT64)
        del self._words, self._relocated, self._stages

    def bind(self, tensors: TensorMap, explain: Callable[[Operation], object]) -> Step:
        words = self.words.copy()
        words[self.relocated] += np.array(tensors.addresses(), INT64)[self.stages]
        alive = (self, tensors)
        return walker(words, lambda: explain(alive[0].operations[int(words[FAILED_AT])]))

    def _add(self, actions: Sequence[Action]) -> None:
        for action in actions:
            if isinstance(action, Branch):
                self._add_branch(action)
                continue
            for call in action.calls or ():
                self.operations[len(self._words)] = action
                self._record(call.kernel.address, call.arguments)
                self._work += call.work
            if action.outputs[0] is not None:
                self._work += action.outputs[0].size * _WORK_PER_ELEMENT

    def _add_branch(self, branch: Branch) -> None:
        test = self._record(JUMP_UNLESS, [branch.condition])
        self._add(branch.arms[0])
        leave = self._record(JUMP, [])
        self._words[test + 1] = len(self._words) - test
        self._add(branch.arms[1])
        self._words[leave + 1] = len(self._words) - leave

    def _record(self, address: int, arguments: Sequence[Argument]) -> int:
        words = self._words
        position = len(words)
        words += (address, 2 + len(arguments))
        words += arguments  # type: ignore[arg-type]
        for index, argument in enumerate(arguments, position + 2):
            if type(argument) is not int:
                words[index] = self._encode(argument, index)
        return position

    def _encode(self, argument: Argument, position: int) -> int:
        if isinstance(argument, Entry):
            if argument.value is not None:
                return address_of(argument.value)
            assert argument.buffer is not None and argument.buffer.in_arena
            self._relocated.append(position)
            self._stages.append(argument.buffer.stage)
            return argument.offset
        if isinstance(argument, Inside):
            entry, element, _ = argument
            return self._encode(entry, position) + element * entry.dtype.itemsize
        if isinstance(argument, CompiledKernel):
            return argument.address
        if isinstance(argument, np.ndarray):
            return address_of(argument)
        if isinstance(argument, float):
            return int(struct.unpack("q", struct.pack("d", argument))[0])
        return int(argument or 0)


def address_of(constant: Array) -> int:
    return memory.address_of(constant)


def tables_for(actions: Sequence[Action]) -> dict[Action, Table]:
    tables = {}
    for is_native, group in itertools.groupby(actions, lambda action: action.is_native):
        run = list(group)
        if is_native:
            tables[run[0]] = Table(run)
            continue
        for branch in run:
            for arm in branch.arms if isinstance(branch, Branch) else ():
                tables |= tables_for(arm)
    return tables
