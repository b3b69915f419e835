"""Nodes whose keys and values lie in caches that outlast a run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from nodes.node import Node, Step
from nodes.support.evaluation import bind_step
from nodes.support.steps import copy, in_order
from tensor_map.dtypes import UINT8, Array
from tensor_map.errors import ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.dimensions import Size, is_number
from tensor_map.sizes.specs import TensorSpec


def length_marker(length: Size) -> TensorSpec:
    """What stands in a graph for a cache's first `length` positions. Only its size has a meaning.

    It has one element more, so that it is never empty.
    """
    return TensorSpec(UINT8, (length + 1,))


def measured(cache: Array, marker: TensorSpec) -> TensorSpec:
    """The spec of the part of a cache that a length marker stands for."""
    batch, heads, _, features = cache.shape
    return TensorSpec(cache.dtype, (batch, heads, marker.shape[0] - 1, features))


class OnCaches(Node):
    """Runs `inner` with some inputs and outputs in caches, and has length markers there.

    A cache is [item, head, capacity, feature]; `reads` and `writes` hold them by position. Unlike
    any other node it has state, so its graph must belong to one growing step.
    """

    deterministic = False

    def __init__(
        self,
        inner: Node,
        inputs: Sequence[str],
        reads: Mapping[int, Array],
        writes: Mapping[int, Array],
    ) -> None:
        super().__init__(inner.op_type, inputs, inner.outputs)
        self.inner, self.reads, self.writes = inner.copy(), dict(reads), dict(writes)

    def determine_output_shape(self, *inputs: Any) -> tuple[TensorSpec, ...]:
        given = list(inputs)
        for position, cache in self.reads.items():
            given[position] = measured(cache, inputs[position])
        made = self.inner.determine_output_shape(*given)
        specs = list(made) if isinstance(made, tuple) else [made]
        for position, cache in self.writes.items():
            length, capacity = specs[position].shape[2], cache.shape[2]
            if is_number(length) and length > capacity:
                raise ShapeError(f"the state would grow to {length}, past a capacity of {capacity}")
            specs[position] = length_marker(length)
        return tuple(specs)

    def bind(self, *inputs: Any, outputs: tuple[Any, ...], scratch: Scratch) -> Step:
        """A NumPy step takes contiguous arrays, so this one copies what kernels leave in place."""
        given, made, before, after = list(inputs), list(outputs), [], []
        for position, cache in self.reads.items():
            part = cache[:, :, : len(inputs[position]) - 1]
            given[position] = scratch.like(part)
            before.append(copy(part, given[position]))
        for position, cache in self.writes.items():
            part = cache[:, :, : len(outputs[position]) - 1]
            made[position] = scratch.like(part)
            after.append(copy(made[position], part))
        return in_order(*before, bind_step(self.inner, given, made, scratch), *after)
