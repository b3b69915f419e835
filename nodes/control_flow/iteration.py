"""What Loop and Scan share: a body that runs again and again on carried values."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from nodes.support.axes import normalize_axis
from nodes.support.partial_specs import either, tensor_dtype, unvalued
from nodes.support.subgraphs import Subgraph, SubgraphNode
from nodes.tensor.sequences import bytes_held
from tensor_map.dtypes import Array
from tensor_map.errors import DataflowError, ExecutionError
from tensor_map.memory.allocation import check_memory
from tensor_map.sizes.dimensions import Size, depends_on_data, is_number, size_from_data
from tensor_map.sizes.specs import Spec, TensorSpec, UnknownSpec, spec_of

#: How often a shape pass may go through a body, by how many bodies it is inside; then once.
#: Without the limit, its time would be exponential in the nesting.
_PASSES = (6, 3, 2)
_nesting = ContextVar("nesting", default=0)


class BodySpecs(NamedTuple):
    """What holds on every iteration."""

    inputs: list[Spec]
    outputs: list[Spec]
    carried: list[Spec]


class Iteration(SubgraphNode):
    """The body's inputs are: leading, carried, others. Its outputs: leading, carried, scanned."""

    body: Subgraph

    def settle(
        self, leading: list[Spec], initial: Sequence[Spec], others: list[Spec], first_carried: int
    ) -> BodySpecs:
        """Widen the carried values' specs until the body makes nothing that they leave out."""
        carried, free = list(map(unvalued, initial)), set()

        def set_free(size: Size) -> Size:
            if size not in free:
                free.add(size := size_from_data())
            return size

        depth = _nesting.get()
        token = _nesting.set(depth + 1)
        try:
            with suppress(DataflowError):  # a body that does not fit fails only if it runs
                for _ in range(_PASSES[depth] if depth < len(_PASSES) else 1):
                    inputs = leading + carried + others
                    outputs = self.body.determine_output_shapes(inputs)
                    pairs = zip(carried, outputs[first_carried:], strict=False)
                    wider = [either(held, made, set_free) for held, made in pairs]
                    if wider == carried:
                        return BodySpecs(inputs, outputs, carried)
                    carried = wider
        finally:
            _nesting.reset(token)
        carried = [UnknownSpec()] * len(carried)
        unknown: list[Spec] = [UnknownSpec()] * len(self.body.outputs)
        return BodySpecs(leading + carried + others, unknown, carried)

    def nothing_scanned(self, position: int, specs: BodySpecs, axis: int = 0) -> Array:
        """The scan output for the body's output at `position`, after no iteration."""
        spec = self.empty_scan_spec(position, specs, axis)
        return np.empty(spec.concrete_shape, spec.dtype)

    def empty_scan_spec(self, position: int, specs: BodySpecs, axis: int = 0) -> TensorSpec:
        candidates = (specs.outputs[position], *self.body.declared_outputs[position:][:1])
        for spec in candidates:
            if isinstance(spec, TensorSpec):
                shape = [size if is_number(size) else 0 for size in spec.shape]
                shape.insert(normalize_axis(axis, spec.rank + 1), 0)
                return spec.with_shape(shape)
        for spec in candidates:
            if isinstance(spec, UnknownSpec) and spec.dtype is not None:
                return TensorSpec(spec.dtype, (0,))
        raise ExecutionError("the body never ran, and the type of a scan output is not declared")


class Scanned:
    """Collects the iterations' scan outputs, within the memory limit.

    The items of those that are `joined` may differ in length.
    """

    def __init__(self, count: int, memory_limit: int, joined: Collection[int] = ()) -> None:
        self.joined = joined
        self.items: list[list[Array]] = [[] for _ in range(count)]
        self.memory_limit = memory_limit
        self.nbytes = 0

    def add(self, values: Sequence[Any]) -> None:
        for number, (items, value) in enumerate(zip(self.items, values, strict=True)):
            first, free = items[0] if items else value, int(number in self.joined)
            if not isinstance(value, np.ndarray):
                raise ExecutionError("a scan output must be a tensor")
            if value.shape[free:] != first.shape[free:] or value.dtype != first.dtype:
                raise ExecutionError(
                    f"a scan output changes from {spec_of(first)} to {spec_of(value)} "
                    f"on iteration {len(items)}"
                )
            items.append(value)
        self.nbytes += 2 * bytes_held(values)  # stacking copies them
        check_memory(self.nbytes, self.memory_limit, "holding its scan outputs")


def stacked_spec(item: Spec, count: Size, axis: int = 0) -> Spec:
    if not isinstance(item, TensorSpec):
        return UnknownSpec(tensor_dtype(item, "a scan output"))
    # A size from inside the body is its own: after no iteration it is zero.
    shape = [size_from_data() if depends_on_data(size) else size for size in item.shape]
    shape.insert(normalize_axis(axis, item.rank + 1), count)
    return item.with_shape(shape)


def stack(items: Sequence[Array], axis: int = 0) -> Array:
    return np.stack(items, normalize_axis(axis, items[0].ndim + 1))


def known_spec(value: Any) -> Spec:
    """All that a plan can have known of a value."""
    return TensorSpec.of(value) if isinstance(value, np.ndarray) else spec_of(value)
