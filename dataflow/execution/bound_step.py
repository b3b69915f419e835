"""A step that is bound to its arrays once, and then called with no check and no allocation."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from dataflow.execution.bound_stage import BoundStage, Workspace
from dataflow.execution.executor import SubgraphExecutors
from dataflow.planning.planner import Planner
from tensor_map.entries import Holder
from tensor_map.mapping import TensorMap, detach, read, write


class Values(Mapping[str, Any]):
    """Arrays by name. Write into them; they cannot be replaced."""

    def __init__(self, places: dict[str, Any]) -> None:
        self._places = places

    def __getitem__(self, name: str) -> Any:
        place = self._places[name]
        return place.value if type(place) is Holder else place

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return repr(dict(self))


class BoundStep(functools.partial[None]):  # whose call is made in C, unlike a Python `__call__`
    """Call it to run the model on `inputs`. It owns its memory, and serves one thread at a time."""

    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]
    tensor_map: TensorMap
    _first_values: list[tuple[Any, Any]]
    _program: BoundStage

    def reset(self) -> None:
        """Put the carried inputs back to the values that they were bound with."""
        for place, value in self._first_values:
            write(place, detach(value))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a bound step cannot be pickled or copied: bind again")

    def __repr__(self) -> str:
        return f"BoundStep(inputs={list(self.inputs)}, outputs={list(self.outputs)})"


def bind(planner: Planner, values: Sequence[Any]) -> BoundStep:
    workspace = Workspace(planner, SubgraphExecutors(planner.settings))
    program = workspace.enter([detach(value) for value in values])
    inputs = dict(zip(planner.graph.inputs, program.inputs, strict=True))
    first_values = [(inputs[n], detach(read(inputs[n]))) for n in (planner.carry or {}).values()]
    if program.barrier is None:
        outputs = program.outputs
        step = BoundStep(program.walk)  # type: ignore[arg-type]
    else:
        outputs = [Holder() for _ in planner.graph.outputs]
        step = BoundStep(_run_stages, workspace, program, outputs)
        step()  # only a run can tell the outputs' shapes
    step.inputs = Values(inputs)
    step.outputs = Values(dict(zip(planner.graph.outputs, outputs, strict=True)))
    step.tensor_map = program.tensors
    step._first_values, step._program = first_values, program
    step.reset()
    return step


def _run_stages(workspace: Workspace, first: BoundStage, outputs: Sequence[Holder]) -> None:
    for cell, place in zip(outputs, workspace.finish(first).outputs, strict=True):
        old, new = cell.value, read(place)
        arrays = isinstance(old, np.ndarray) and isinstance(new, np.ndarray)
        if arrays and (old.shape, old.dtype) == (new.shape, new.dtype):
            old[...] = new
        else:
            cell.value = detach(new)
