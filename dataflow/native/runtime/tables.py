"""A stage's table, and the copy of it that each binding fills in with its sizes and addresses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dataflow.native.runtime.arrays import new_array_function
from dataflow.native.runtime.encoding import Encoder
from dataflow.native.runtime.entry import builtin_run, builtin_walk, make_builtin
from dataflow.native.runtime.walk import Header
from dataflow.planning.actions import Operation, operations_in
from dataflow.planning.engine import Runnable, StepSource
from dataflow.planning.stage import Stage
from nodes.control_flow.stopping import check_not_stopped
from nodes.node import Step
from tensor_map.dtypes import INT64, Array
from tensor_map.entries import Entry, Home
from tensor_map.errors import ExecutionError
from tensor_map.mapping import TensorMap
from tensor_map.memory import address_of
from tensor_map.recording import value_of


class Table:
    """It must be made while the stage's recording is active."""

    def __init__(self, stage: Stage, releases_objects: bool) -> None:
        self.has_slots = all(entry.home is Home.EXTERNAL for entry in stage.inputs + stage.results)
        slots = (stage.inputs, stage.results) if self.has_slots else ([], [])
        encoder = Encoder(stage.actions, *slots)
        self.arrays = encoder.arrays
        self._operations, self._python_steps = encoder.operations, encoder.python_steps
        self._inputs, self._slots = stage.inputs, len(stage.inputs) + len(stage.results)
        self._names, self._positions = tuple(stage.start.inputs), tuple(range(len(stage.inputs)))
        self._releases = releases_objects and self.has_slots and _holds_objects(stage)

        indices = [stage.recording.index_of(word) for word in encoder.words]
        recorded = [position for position, index in enumerate(indices) if index is not None]
        self._recorded = np.array(recorded, np.intp)
        used, self._which = np.unique([indices[at] for at in recorded], return_inverse=True)
        self._used: list[int] = used.tolist()
        self._in_arena = np.array([position for position, _ in encoder.in_arena], np.intp)
        self._buffers = np.array([buffer.index for _, buffer in encoder.in_arena], np.intp)
        self._in_table = np.array(encoder.in_table, np.intp)
        self._in_objects = encoder.in_objects

        self._words = np.array(list(map(value_of, encoder.words)), INT64)
        self._words[[Header.NAMES, Header.POSITIONS]] = id(self._names), id(self._positions)
        self._words[[Header.ARRAY_TYPE, Header.NEW_ARRAY]] = id(np.ndarray), new_array_function()

    def bind(self, stage: Stage, source: StepSource) -> Runnable:
        tensors = source.tensors
        words = self._filled_in(tensors)
        steps = [check_not_stopped, *map(source.steps, self._python_steps)]
        on_failure: Step = functools.partial(_explain, source, self._operations, words)
        release = tensors.release_objects
        if self._releases:
            steps = [functools.partial(_or_else, step, release) for step in steps]
            on_failure = functools.partial(_or_else, on_failure, release)
            words[Header.RELEASE] = id(release)
        tensors.external[:] = [None] * self._slots
        words[Header.STEPS], words[Header.ON_FAILURE] = id(steps), id(on_failure)
        words[Header.EXTERNAL] = id(tensors.external)
        held = (words, stage, tensors, steps, on_failure, release)  # all that the words point to
        if not self.has_slots:
            return Runnable(walk=make_builtin(builtin_walk, held))
        run = functools.partial(_run, make_builtin(builtin_run, held), self._inputs)
        return Runnable(run=run, address=address_of(words))

    def _filled_in(self, tensors: TensorMap) -> Array:
        words = self._words.copy()
        if self._used:
            values = tensors.sizes.values
            sizes = np.array([values[index] for index in self._used], INT64)
            words[self._recorded] = sizes[self._which]
        if self._in_arena.size:
            offsets = np.array(tensors.offsets, INT64) + address_of(tensors.block)
            words[self._in_arena] += offsets[self._buffers]
        if self._in_table.size:
            words[self._in_table] += address_of(words)
        for position, entry in self._in_objects:
            place = tensors.place(entry)
            words[position] += address_of(place) if entry.is_tensor else id(place)
        return words


def _holds_objects(stage: Stage) -> bool:
    entries = [entry for one in operations_in(stage.actions) for entry in one.entries]
    return any(entry.home is Home.OBJECTS for entry in entries)


def _explain(source: StepSource, operations: dict[int, Operation], words: Array) -> None:
    source.explain(operations[int(words[Header.FAILED_AT])])


def _or_else(step: Step, on_error: Step) -> None:
    try:
        step()
    except BaseException:
        on_error()
        raise


def _run(
    builtin: Callable[[Sequence[Any]], Any], inputs: Sequence[Entry], values: Sequence[Any]
) -> Any:
    """The values have the right shapes and dtypes, but may be strided or of an array's subclass."""
    results = builtin(values)
    if results is None:
        results = builtin(list(map(_cleaned, values, inputs)))
        if results is None:
            raise ExecutionError("an input changed its shape while the model was being run")
    return results


def _cleaned(value: Any, entry: Entry) -> Any:
    if not entry.is_tensor:
        return value
    is_plain = type(value) is np.ndarray and value.dtype is entry.dtype
    if is_plain and value.flags.c_contiguous and value.flags.aligned:
        return value
    copy = np.empty(value.shape, entry.dtype)
    copy[...] = value
    return copy
