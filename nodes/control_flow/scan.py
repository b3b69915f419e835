"""Scan."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from nodes.control_flow.iteration import (
    BodySpecs,
    Iteration,
    Scanned,
    known_spec,
    stack,
    stacked_spec,
)
from nodes.registry import implements
from nodes.support.axes import normalize_axis, require_integers, require_rank
from nodes.support.partial_specs import tensor_dtype
from nodes.support.subgraphs import Subgraph
from tensor_map.dtypes import Array
from tensor_map.errors import DataflowError, ExecutionError, ModelError
from tensor_map.memory.allocation import check_memory
from tensor_map.process.stopping import check_not_stopped
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import Size, size_from_data
from tensor_map.sizes.specs import Spec, TensorSpec, UnknownSpec, spec_of


class Scanning(Iteration):
    num_scan_inputs: int

    def _count_states(self, inputs: Sequence[str]) -> int:
        if not all(inputs):
            raise ModelError("a state or scan input is omitted")
        if not 1 <= self.num_scan_inputs <= len(inputs):
            raise ModelError(f"num_scan_inputs is {self.num_scan_inputs}, of {len(inputs)} inputs")
        states = len(inputs) - self.num_scan_inputs
        self.require_counts("body", len(inputs), max(len(self.outputs), states))
        return states

    def _per_value(self, name: str, count: int) -> tuple[int, ...]:
        """An attribute that has a number for each of `count` values, and zeros by default."""
        numbers: tuple[int, ...] = getattr(self, name) or (0,) * count
        if len(numbers) != count:
            raise ModelError(f"attribute {name!r} has {len(numbers)} entries; expected {count}")
        return numbers

    def parts(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """The states, the scan inputs and the captured values."""
        own, captures = self.split_captures(inputs)
        return own[: -self.num_scan_inputs], own[-self.num_scan_inputs :], captures

    def _run(
        self, states: list[Any], sources: list[Array], captures: list[Any], scanned: Scanned
    ) -> list[Any]:
        """Go along the sources' first axis. Returns the last states."""
        run, count = self.runner(self.body), len(states)
        for index in range(len(sources[0])):
            check_not_stopped()
            results = run([*states, *[source[index, ...] for source in sources], *captures])
            states = results[:count]
            if scanned.items:
                scanned.add(results[count:])
        return states


@implements("Scan", since=9)
class Scan(Scanning):
    scan_input_axes: tuple[int, ...] = ()
    scan_input_directions: tuple[Literal[0, 1], ...] = ()
    scan_output_axes: tuple[int, ...] = ()
    scan_output_directions: tuple[Literal[0, 1], ...] = ()

    def check_subgraphs(self, inputs: Sequence[str]) -> None:
        self.output_walks(self._count_states(inputs))
        self.input_walks()

    def subgraph_inputs(self, subgraph: Subgraph, inputs: Sequence[Spec | None]) -> list[Spec]:
        try:
            return self._body_specs(*self.parts(inputs)).inputs
        except DataflowError:  # the shape rule reports it
            return super().subgraph_inputs(subgraph, inputs)

    def determine_output_shape(self, *inputs: Spec) -> tuple[Spec, ...]:
        states, sources, captures = self.parts(inputs)
        axes = [axis for axis, _ in self.input_walks()]
        length = _common_size(zip(sources, axes, strict=True), "the scan inputs' lengths")
        specs = self._body_specs(states, sources, captures)
        walks = zip(specs.outputs[len(states) :], self.output_walks(len(states)), strict=True)
        return (*specs.carried, *[stacked_spec(spec, length, axis) for spec, (axis, _) in walks])

    def compute(self, *inputs: Any) -> tuple[Any, ...]:
        states, sources, captures = self.parts(inputs)
        walks = self.output_walks(len(states))
        ordered = [
            np.moveaxis(source, axis, 0)[::step]
            for source, (axis, step) in zip(sources, self.input_walks(), strict=True)
        ]
        if not len(ordered[0]):
            given = (list(map(spec_of, states)), list(map(spec_of, sources)))
            specs = self._body_specs(*given, list(map(known_spec, captures)))
            places = enumerate(walks, len(states))
            return (*states, *[self.nothing_scanned(at, specs, axis) for at, (axis, _) in places])
        scanned = Scanned(len(walks), self._memory_limit)
        states = self._run(states, ordered, captures, scanned)
        made = zip(scanned.items, walks, strict=True)
        return (*states, *[stack(items[::step], axis) for items, (axis, step) in made])

    def input_walks(self) -> list[tuple[int, int]]:
        return self._walks("input", self.num_scan_inputs)

    def output_walks(self, states: int) -> list[tuple[int, int]]:
        return self._walks("output", len(self.body.outputs) - states)

    def _walks(self, side: str, count: int) -> list[tuple[int, int]]:
        """The axis along which each value is scanned, and the step: 1 or -1."""
        steps = [-1 if back else 1 for back in self._per_value(f"scan_{side}_directions", count)]
        return list(zip(self._per_value(f"scan_{side}_axes", count), steps, strict=True))

    def _body_specs(
        self, states: list[Spec], sources: list[Spec], captures: list[Spec]
    ) -> BodySpecs:
        walks = zip(sources, self.input_walks(), strict=True)
        items = [_without_axis(source, axis) for source, (axis, _) in walks]
        return self.settle([], states, items + captures, 0)


@implements("Scan", since=8)
class BatchedScan(Scanning):
    """Every value has a batch axis first. The first input holds the sequences' lengths."""

    directions: tuple[Literal[0, 1], ...] = ()

    def check_subgraphs(self, inputs: Sequence[str]) -> None:
        self._count_states(inputs[1:])
        self._per_value("directions", self.num_scan_inputs)

    def determine_output_shape(self, *inputs: Any) -> tuple[Spec, ...]:
        lengths, (states, sources, captures) = inputs[0], self.parts(inputs[1:])
        if isinstance(lengths, TensorSpec):
            require_rank(lengths, "sequence_lens", 1)
            require_integers(lengths, "sequence_lens")
        batched = [(one, 0) for one in (lengths, *states, *sources) if one is not None]
        batch = _common_size(batched, "the batch sizes")
        longest = _common_size([(one, 1) for one in sources], "the scan inputs' lengths")
        specs = self._body_specs(states, sources, captures)
        scanned = [stacked_spec(spec, longest) for spec in specs.outputs[len(states) :]]
        return tuple(stacked_spec(spec, batch) for spec in specs.carried + scanned)

    def compute(self, *inputs: Any) -> tuple[Any, ...]:
        states, sources, captures = self.parts(inputs[1:])
        batch, longest = sources[0].shape[:2]
        lengths = [longest] * batch if inputs[0] is None else inputs[0].tolist()
        if not all(0 <= length <= longest for length in lengths):
            raise ExecutionError(f"sequence_lens must lie between 0 and {longest}")
        steps = [-1 if back else 1 for back in self._per_value("directions", len(sources))]
        finals = Scanned(len(states), self._memory_limit)
        scanned = Scanned(len(self.body.outputs) - len(states), self._memory_limit)
        for row, length in enumerate(lengths):
            ordered = [x[row, :length][::step] for x, step in zip(sources, steps, strict=True)]
            finals.add(self._run([x[row, ...] for x in states], ordered, captures, scanned))
        outputs = list(map(stack, finals.items)) if batch else states
        for position, items in enumerate(scanned.items, len(states)):
            if items:
                real = stack(items)
            else:
                given = (list(map(spec_of, states)), list(map(spec_of, sources)))
                specs = self._body_specs(*given, list(map(known_spec, captures)))
                real = self.nothing_scanned(position, specs)
            outputs.append(self._padded(real, lengths, longest))
        return tuple(outputs)

    def _padded(self, real: Array, lengths: list[int], longest: int) -> Array:
        """`real` holds one row's items after another's."""
        blank = np.array("" if real.dtype == object else 0, real.dtype)
        whole = np.broadcast_to(blank, (len(lengths), longest, *real.shape[1:]))
        check_memory(whole.nbytes, self._memory_limit, "a scan output")
        padded = whole.copy()
        padded[np.arange(longest) < np.array(lengths)[:, None]] = real
        return padded

    def _body_specs(
        self, states: list[Spec], sources: list[Spec], captures: list[Spec]
    ) -> BodySpecs:
        items = [_without_axis(_without_axis(source, 1), 0) for source in sources]
        return self.settle([], [_without_axis(one, 0) for one in states], items + captures, 0)


def _without_axis(spec: Spec, axis: int) -> Spec:
    if not isinstance(spec, TensorSpec):
        return UnknownSpec(tensor_dtype(spec, "a scan input"))
    axis = normalize_axis(axis, spec.rank)
    return spec.with_shape(spec.shape[:axis] + spec.shape[axis + 1 :])


def _common_size(axes: Iterable[tuple[Spec, int]], what: str) -> Size:
    sizes = [x.shape[normalize_axis(axis, x.rank)] for x, axis in axes if isinstance(x, TensorSpec)]
    same = functools.partial(same_size, what=what)
    return functools.reduce(same, sizes) if sizes else size_from_data()
