"""Loop."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from nodes.control_flow.conditional import check_condition
from nodes.control_flow.iteration import (
    BodySpecs,
    Iteration,
    Scanned,
    known_spec,
    stack,
    stacked_spec,
)
from nodes.registry import implements
from nodes.support.partial_specs import require_scalar
from nodes.support.subgraphs import Subgraph
from nodes.tensor.sequences import bytes_held
from tensor_map.dtypes import BOOL, INT64, Array
from tensor_map.errors import ExecutionError, ModelError
from tensor_map.memory.allocation import check_memory
from tensor_map.process.stopping import check_not_stopped
from tensor_map.sizes.assumptions import assume_at_least
from tensor_map.sizes.dimensions import Size, UndecidedError, size_from_data
from tensor_map.sizes.specs import Spec, TensorSpec, freeze, spec_of

_CHECKS_PER_DOUBLING = 16  # of a carried sequence's length; each check walks the whole sequence


@implements("Loop")
class Loop(Iteration):
    """The body's condition ends the loop even where the node is given none, as in onnxruntime."""

    _joined: frozenset[int] = frozenset()

    @property
    def joined(self) -> frozenset[int]:
        """The scan outputs, by number, whose items are put end to end instead of being stacked.

        Only a pass makes such an output, and its items have an axis.
        """
        return self._joined

    def check_subgraphs(self, inputs: Sequence[str]) -> None:
        carried = inputs[2:]
        if not all(carried):
            raise ModelError("a carried value has no initial value")
        self.require_counts("body", 2 + len(carried), 1 + max(len(self.outputs), len(carried)))

    @property
    def has_scan_outputs(self) -> bool:
        carried = len(self.body.inputs) - self.captured - 2
        return len(self.body.outputs) > 1 + carried

    def subgraph_inputs(self, subgraph: Subgraph, inputs: Sequence[Spec | None]) -> list[Spec]:
        return self._body_specs(*self.parts(inputs)[2:]).inputs

    def determine_output_shape(self, *inputs: Spec | None) -> tuple[Spec, ...]:
        limit, condition, initial, captures = self.parts(inputs)
        require_scalar(limit, "the trip count", INT64)
        check_condition(condition)
        specs = self._body_specs(initial, captures)
        scanned = specs.outputs[1 + len(initial) :]
        stops_early = not _is_true(specs.outputs[0]) or not (not condition or _is_true(condition))
        count = size_from_data() if stops_early or not scanned else _trip_count(limit)
        collected = [
            _joined_spec(spec) if number in self.joined else stacked_spec(spec, count)
            for number, spec in enumerate(scanned)
        ]
        return (*specs.carried, *collected)

    def compute(self, *inputs: Any) -> tuple[Any, ...]:
        limit, condition, carried, captures = self.parts(inputs)
        first_scanned = 1 + len(carried)
        scanned = Scanned(len(self.body.outputs) - first_scanned, self._memory_limit, self.joined)
        run, (counter, true) = self.runner(self.body), self.leading_inputs()
        most = sys.maxsize if limit is None else limit.item()
        goes_on, count = condition is None or condition.item(), 0
        next_check = -1 if all(isinstance(one, np.ndarray) for one in carried) else 0
        while goes_on and count < most:
            counter.fill(count)
            check_not_stopped()
            results = run([counter, true, *carried, *captures])
            goes_on, carried = _truth(results[0]), results[1:first_scanned]
            if scanned.items:
                scanned.add(results[first_scanned:])
            if count == next_check:
                next_check += 1 + self._check_sequences(carried) // _CHECKS_PER_DOUBLING
            count += 1
        if not count:  # an optional must not hold on to the arena
            carried = [one.copy() if isinstance(one, np.ndarray) else one for one in carried]
        if count or not scanned.items:
            collected = [
                np.concatenate(items) if number in self.joined else stack(items)
                for number, items in enumerate(scanned.items)
            ]
            return (*carried, *collected)
        specs = self.empty_scan_specs(list(map(spec_of, carried)), list(map(known_spec, captures)))
        return (*carried, *[np.empty(spec.concrete_shape, spec.dtype) for spec in specs])

    def empty_scan_specs(self, carried: list[Spec], captures: list[Spec]) -> list[TensorSpec]:
        """The scan outputs after no iteration."""
        body_specs, empty = self._body_specs(carried, captures), []
        for number, position in enumerate(range(1 + len(carried), len(self.body.outputs))):
            spec = self.empty_scan_spec(position, body_specs)
            empty.append(spec.with_shape((0, *spec.shape[2:])) if number in self.joined else spec)
        return empty

    def parts(self, inputs: Sequence[Any]) -> tuple[Any, Any, list[Any], list[Any]]:
        """The trip count, the condition, the carried values and the captured ones."""
        own, captures = self.split_captures(inputs)
        limit, condition = [*own, None, None][:2]
        return limit, condition, own[2:], captures

    def leading_inputs(self) -> tuple[Array, Array]:
        """The iteration's number and its condition: scalars, unless the body declares vectors."""
        counter, condition = (
            (1,) if isinstance(spec, TensorSpec) and spec.rank == 1 else ()
            for spec in list(self.body.inputs.values())[:2]
        )
        return np.zeros(counter, INT64), freeze(np.ones(condition, BOOL))

    def _body_specs(self, initial: list[Spec], captures: list[Spec]) -> BodySpecs:
        counter, true = self.leading_inputs()
        return self.settle([spec_of(counter), TensorSpec.of(true)], initial, captures, 1)

    def _check_sequences(self, carried: list[Any]) -> int:
        """Hold the carried sequences to the memory limit. Returns how many items they have."""
        items = [item for value in carried if isinstance(value, list) for item in value]
        check_memory(bytes_held(items), self._memory_limit, "holding its carried sequences")
        return len(items)


def _joined_spec(item: Spec) -> Spec:
    if isinstance(item, TensorSpec):
        item = item.with_shape(item.shape[1:])
    return stacked_spec(item, size_from_data())


def _is_true(spec: Spec) -> bool:
    return isinstance(spec, TensorSpec) and spec.dtype == BOOL and spec.integers() == (1,)


def _trip_count(limit: Spec | None) -> Size:
    sizes = limit.sizes() if isinstance(limit, TensorSpec) else None
    if sizes is None:
        return size_from_data()
    try:
        return sizes[0] if assume_at_least(sizes[0], 0) else 0
    except UndecidedError:
        return size_from_data()


def _truth(condition: Any) -> bool:
    if type(condition) is not np.ndarray or condition.size != 1 or condition.dtype != BOOL:
        raise ExecutionError(f"the body's condition is {spec_of(condition)}; expected one bool")
    return bool(condition)
