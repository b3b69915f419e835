"""All that a plan may depend on in a stage's inputs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from numpy import ndarray

from tensor_map.dtypes import BOOL, INT32, INT64, DType
from tensor_map.specs import SMALL, Spec, TensorSpec, spec_of

#: Plans read the elements of small tensors of these dtypes, and of no others.
READABLE = (INT64, INT32, BOOL)


class Signature(NamedTuple):
    """`types` has a tensor's dtype and shape, or another value's spec.

    `elements` has the position and the elements of each input that is read.
    """

    types: tuple[tuple[DType, tuple[int, ...]] | Spec, ...]
    elements: tuple[tuple[int, tuple[int, ...]], ...] = ()

    @staticmethod
    def of(values: Sequence[Any], read: Sequence[int] = ()) -> Signature:
        types = [
            (value.dtype, value.shape) if isinstance(value, ndarray) else spec_of(value)
            for value in values
        ]
        elements = [
            (position, tuple(values[position].ravel().tolist()))
            for position in read
            if _is_readable(values[position])
        ]
        return Signature(tuple(types), tuple(elements))

    @staticmethod
    def of_specs(specs: Sequence[Spec]) -> Signature:
        return Signature(
            tuple(
                (spec.dtype, spec.concrete_shape) if isinstance(spec, TensorSpec) else spec
                for spec in specs
            )
        )

    def split(self) -> tuple[Hashable, list[int]]:
        """What all the inputs of one template share, and the numbers that it is replayed on."""
        kinds: list[Hashable] = []
        numbers: list[int] = []
        for one in self.types:
            if isinstance(one, tuple):
                kinds.append((one[0], len(one[1])))
                numbers += one[1]
            else:
                kinds.append(one)
        for position, elements in self.elements:
            kinds.append((position, len(elements)))
            numbers += elements
        return tuple(kinds), numbers


def _is_readable(value: Any) -> bool:
    return isinstance(value, ndarray) and value.dtype in READABLE and value.size <= SMALL
