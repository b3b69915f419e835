"""Sequences: lists of tensors. No list or item is changed once made, so lists share their items."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import normalize_axis, require_integers, require_rank
from nodes.support.partial_specs import as_element, require_scalar, sequence_element, tensor_dtype
from nodes.support.subgraphs import Subgraph, SubgraphNode
from tensor_map.dtypes import INT32, INT64, Array, dtype_from_code, dtype_name
from tensor_map.errors import DataflowError, ExecutionError, OutOfRangeError, ShapeError
from tensor_map.memory.allocation import check_memory
from tensor_map.memory.entries import Holder
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.dimensions import ceiling_divide
from tensor_map.sizes.specs import SequenceSpec, Spec, TensorSpec, UnknownSpec

ITEM_BYTES = 128  # what an array takes beside its elements


def bytes_held(items: Sequence[Any]) -> int:
    return sum([getattr(item, "nbytes", 0) for item in items]) + ITEM_BYTES * len(items)


class SequenceNode(Node):
    accepts_unknown = True


@implements("SequenceEmpty")
class SequenceEmpty(SequenceNode):
    dtype: int = 1

    def prepare(self) -> None:
        dtype_from_code(self.dtype)

    def determine_output_shape(self) -> SequenceSpec:
        return SequenceSpec(UnknownSpec(dtype_from_code(self.dtype)))

    def compute(self) -> list[Array]:
        return []


@implements("SequenceConstruct")
class SequenceConstruct(SequenceNode):
    def determine_output_shape(self, first: Spec, *others: Spec) -> SequenceSpec:
        return _sequence_of(first, *others)

    def bind(self, *tensors: Array, out: Holder, scratch: Scratch) -> Step:
        check_memory(bytes_held(tensors), scratch.limit, "the sequence")
        return lambda: setattr(out, "value", [tensor.copy() for tensor in tensors])


@implements("SequenceInsert")
class SequenceInsert(SequenceNode):
    def determine_output_shape(
        self, sequence: Spec, tensor: Spec, position: Spec | None = None
    ) -> SequenceSpec:
        require_scalar(position, "the position", INT32, INT64)
        return _sequence_of(sequence_element(sequence), tensor)

    def compute(self, items: list[Array], tensor: Array, position: Array | None = None) -> Any:
        if items and items[0].dtype != tensor.dtype:
            raise ExecutionError(
                f"a sequence of {dtype_name(items[0].dtype)} cannot hold {dtype_name(tensor.dtype)}"
            )
        longer = list(items)
        index = (
            len(items)
            if position is None
            else checked_position(position.item(), items, or_end=True)
        )
        longer.insert(index, tensor.copy())
        return longer


@implements("SequenceErase")
class SequenceErase(SequenceNode):
    def determine_output_shape(self, sequence: Spec, position: Spec | None = None) -> SequenceSpec:
        require_scalar(position, "the position", INT32, INT64)
        return SequenceSpec(sequence_element(sequence))

    def compute(self, items: list[Array], position: Array | None = None) -> list[Array]:
        shorter = list(items)
        del shorter[checked_position(-1 if position is None else position.item(), items)]
        return shorter


@implements("SequenceAt")
class SequenceAt(SequenceNode):
    def determine_output_shape(self, sequence: Spec, position: Spec) -> Spec:
        require_scalar(position, "the position", INT32, INT64)
        element = sequence_element(sequence)
        return element if isinstance(element, UnknownSpec) else UnknownSpec()

    def compute(self, items: list[Array], position: Array) -> Array:
        return items[checked_position(position.item(), items)]


@implements("SequenceLength")
class SequenceLength(SequenceNode):
    def determine_output_shape(self, sequence: Spec) -> TensorSpec:
        sequence_element(sequence)
        return TensorSpec(INT64, ())

    def compute(self, items: list[Array]) -> Array:
        return np.array(len(items), INT64)


@implements("ConcatFromSequence")
class ConcatFromSequence(SequenceNode):
    axis: int
    new_axis: bool = False

    def determine_output_shape(self, sequence: Spec) -> UnknownSpec:
        return UnknownSpec(tensor_dtype(sequence_element(sequence), "each item"))

    def compute(self, items: list[Array]) -> Array:
        if not items:
            raise ExecutionError("the sequence is empty")
        first = items[0].shape
        axis = normalize_axis(self.axis, len(first) + self.new_axis)
        after = axis if self.new_axis else axis + 1
        for shape in {item.shape for item in items}:
            others_differ = shape[:axis] != first[:axis] or shape[after:] != first[after:]
            if others_differ or len(shape) != len(first):
                raise ExecutionError(
                    f"items of shapes {list(first)} and {list(shape)} "
                    f"cannot be joined on axis {self.axis}"
                )
        return np.stack(items, axis) if self.new_axis else np.concatenate(items, axis)


@implements("SplitToSequence")
class SplitToSequence(SequenceNode):
    axis: int = 0
    keepdims: bool = True

    def determine_output_shape(self, x: Spec, split: Spec | None = None) -> SequenceSpec:
        if isinstance(x, TensorSpec):
            normalize_axis(self.axis, x.rank)
        if isinstance(split, TensorSpec):
            require_rank(split, "split", 0, 1)
            require_integers(split, "split")
        return _sequence_of(x)

    def count(self, total: int, split: Array | None) -> int:
        """How many parts an axis of size `total` has."""
        if split is None:
            return total
        return split.size if split.ndim else ceiling_divide(total, max(int(split), 1))

    def lengths(self, total: int, split: Array | None) -> list[int]:
        """The length of each part of an axis of size `total`."""
        if split is not None and split.ndim:
            lengths: list[int] = split.tolist()
            if min(lengths, default=0) < 0 or sum(lengths) != total:
                raise ShapeError(f"an axis of size {total} cannot be split into {lengths}")
            return lengths
        each = 1 if split is None else int(split)
        if each < 1:
            raise ShapeError(f"parts cannot have length {each}")
        return [each] * (total // each) + [total % each] * bool(total % each)

    def bind(self, x: Array, split: Array | None = None, *, out: Holder, scratch: Scratch) -> Step:
        total, before = x.shape[self.axis], (slice(None),) * (self.axis % x.ndim)

        def part(where: int | slice) -> Array:
            index: Any = (*before, where, ...)
            return np.array(x[index], order="C")

        def step() -> None:
            nbytes = x.nbytes + self.count(total, split) * ITEM_BYTES
            check_memory(nbytes, scratch.limit, "the sequence")
            if split is None and not self.keepdims:
                out.value = list(map(part, range(total)))
            else:
                bounds = itertools.accumulate(self.lengths(total, split), initial=0)
                out.value = [part(slice(*pair)) for pair in itertools.pairwise(bounds)]

        return step


@implements("SequenceMap")
class SequenceMap(SubgraphNode):
    body: Subgraph

    def check_subgraphs(self, inputs: Sequence[str]) -> None:
        self.require_counts("body", len(inputs), len(self.outputs))

    def subgraph_inputs(self, subgraph: Subgraph, inputs: Sequence[Spec | None]) -> list[Spec]:
        own, captures = self.split_captures(inputs)
        return [one.element if isinstance(one, SequenceSpec) else one for one in own] + captures

    def determine_output_shape(self, sequence: Spec, *others: Spec) -> tuple[Spec, ...]:
        sequence_element(sequence)
        inputs = self.subgraph_inputs(self.body, (sequence, *others))
        try:
            specs = self.body.determine_output_shapes(inputs)
        except DataflowError:  # an error only if there are items
            return (SequenceSpec(),) * len(self.outputs)
        return tuple(SequenceSpec(as_element(spec)) for spec in specs)

    def compute(self, *inputs: Any) -> tuple[list[Array], ...]:
        own, captures = self.split_captures(inputs)
        lengths = {len(one) for one in own if isinstance(one, list)}
        if len(lengths) > 1:
            raise ExecutionError(f"its sequences differ in length: {sorted(lengths)}")
        run, held = self.runner(self.body), 0
        sequences: tuple[list[Array], ...] = tuple([] for _ in self.outputs)
        for index in range(len(own[0])):
            items = run([*[one[index] if isinstance(one, list) else one for one in own], *captures])
            held += bytes_held(items)
            check_memory(held, self._memory_limit, "holding its outputs")
            for sequence, item in zip(sequences, items, strict=True):
                sequence.append(item)
        return sequences


def _sequence_of(*items: Spec) -> SequenceSpec:
    dtypes = {tensor_dtype(item, "each item") for item in items} - {None}
    if len(dtypes) > 1:
        raise ShapeError("the items of a sequence must have one element type")
    return SequenceSpec(UnknownSpec(*dtypes))


def checked_position(position: int, items: Sequence[object], or_end: bool = False) -> int:
    if not -len(items) <= position < len(items) + or_end:
        raise OutOfRangeError(f"position {position} is out of range for {len(items)} items")
    return position
