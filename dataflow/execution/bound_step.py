"""A step that is bound to its arrays once, and then called with no check and no allocation."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from dataflow.execution.executor import Executor
from dataflow.execution.workspace import as_bound_step
from dataflow.planning.bound_stage import check_carry
from dataflow.planning.planner import Planner
from dataflow.planning.request import Purpose
from dataflow.planning.stage import Stage
from tensor_map.errors import ExecutionError, MemoryLimitError, ShapeError
from tensor_map.memory.entries import Holder
from tensor_map.memory.mapping import TensorMap, read, write
from tensor_map.sizes.specs import spec_of
from tensor_map.values import detach


class Values(Mapping[str, Any]):
    """Arrays by name. Write into them; they cannot be replaced."""

    def __init__(self, places: dict[str, Any]) -> None:
        self._places = places

    def __getitem__(self, name: str) -> Any:
        place = self._places[name]
        return place if type(place) is np.ndarray else read(place)

    def __setitem__(self, name: str, value: Any) -> None:
        place = self._places[name]
        if value is not place:  # `values[name] += 1` has written into it already
            raise TypeError(
                f"a bound step's arrays cannot be replaced: write into this one, "
                f"as in step.inputs[{name!r}][...] = value"
            )

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return repr(dict(self))


class BoundStep(functools.partial[Any]):  # whose call is made in C, unlike a Python `__call__`
    """Call it to run the model on `inputs`. It owns its memory, and serves one thread at a time."""

    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]
    tensor_map: TensorMap
    _first_values: list[tuple[Any, Any]]
    _stage: Stage

    def reset(self) -> None:
        """Put the carried inputs back to the values that they were bound with."""
        for place, value in self._first_values:
            write(place, detach(value))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a bound step cannot be pickled or copied: bind again")

    def __repr__(self) -> str:
        return f"BoundStep(inputs={list(self.inputs)}, outputs={list(self.outputs)})"


def bind(executor: Executor, values: Sequence[Any], carry: Mapping[str, str]) -> BoundStep:
    """`carry` maps outputs to the inputs that they become."""
    planner = Planner(replace(executor.request, purpose=Purpose.BOUND_STEP))
    bound = planner.plan_bound(values, carry)
    walk, tensors = executor.new_workspace().dedicate(bound.stage)
    inputs = {name: tensors.place(entry) for name, entry in bound.inputs.items()}
    for place, value in zip(inputs.values(), values, strict=True):
        write(place, detach(value))
    first_values = [(inputs[name], detach(read(inputs[name]))) for name in carry.values()]
    if bound.outputs is not None:
        outputs = {name: tensors.place(entry) for name, entry in bound.outputs.items()}
        step = BoundStep(walk)
    else:
        outputs = {name: Holder() for name in planner.graph.outputs}
        step = BoundStep(
            as_bound_step(functools.partial(_run_stages, executor, inputs, outputs, carry))
        )
        # Only a run can tell the outputs' shapes. The values may be mere placeholders, though.
        with suppress(ExecutionError, ShapeError, MemoryLimitError):
            step()
    step.inputs, step.outputs = Values(inputs), Values(outputs)
    step.tensor_map = tensors
    step._first_values, step._stage = first_values, bound.stage
    step.reset()
    return step


def _run_stages(
    executor: Executor,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Holder],
    carry: Mapping[str, str],
) -> None:
    results = executor.run([read(place) for place in inputs.values()])
    made = dict(zip(executor.planner.graph.outputs, results, strict=True))
    for output, name in carry.items():
        check_carry(output, spec_of(made[output]), name, spec_of(read(inputs[name])))
    for output, name in carry.items():
        write(inputs[name], made[output])
    for name, holder in outputs.items():
        old, new = holder.value, made[name]
        if isinstance(old, np.ndarray) and spec_of(old) == spec_of(new):
            old[...] = new
        else:
            holder.value = new
