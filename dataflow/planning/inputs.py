"""A stage's inputs as entries, with their sizes recorded where the plan is to be a template."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from dataflow.planning.signature import READABLE, Signature
from dataflow.planning.stage import Start
from tensor_map.dimensions import Expression, Recorded, depends_on_data
from tensor_map.dtypes import BOOL, Array, DType
from tensor_map.entries import Buffer, Entry
from tensor_map.recording import Recording, is_recorded, value_of
from tensor_map.specs import SMALL, MapSpec, Spec, TensorSpec


class NeedsElements(Exception):
    """A plan must be begun again, from a signature that has this input's elements."""

    def __init__(self, position: int) -> None:
        self.position = position


class Inputs:
    """Without a `recording`, every size is plain. It adds numbers in `Signature.split`'s order."""

    def __init__(
        self, start: Start, signature: Signature, recording: Recording | None, may_read: bool
    ) -> None:
        self._recording = recording
        self._may_read = may_read
        self._shared: dict[Hashable, int] = {}
        self._elements: dict[int, Array] = {}
        self._positions: dict[Buffer | None, int] = {}
        self.specs: list[Spec] = []
        for expected, given in zip(start.inputs.values(), signature.types, strict=True):
            if isinstance(given, tuple):
                self.specs.append(self._tensor_spec(expected, *given))
            else:  # a dict does not tell its dtypes
                self.specs.append(expected if isinstance(expected, MapSpec) else given)
        for position, elements in signature.elements:
            self._elements[position] = self._recorded_elements(position, elements)

    def entries(self, start: Start, symbolic_specs: dict[str, Spec]) -> dict[str, Entry]:
        entries = {}
        for position, (name, spec) in enumerate(zip(start.inputs, self.specs, strict=True)):
            if name in start.sizes:
                assert isinstance(spec, TensorSpec)
                spec = TensorSpec.of_sizes(self._elements[position].reshape(spec.shape), spec.dtype)
            entries[name] = Entry(spec, symbolic_specs.get(name))
            if name not in start.sizes:
                self._positions[entries[name].buffer] = position
        return entries

    def could_read(self, entry: Entry) -> bool:
        """Whether a stage that had this value as an input could read its elements."""
        if not self._may_read or entry.dtype not in READABLE or entry.has_recorded_sizes:
            return False
        return entry.size <= SMALL

    def can_read(self, entry: Entry) -> bool:
        """Whether it is a small input, or a view of one."""
        buffer = entry.buffer
        if buffer is None or buffer not in self._positions or is_recorded(buffer.count):
            return False
        return self.could_read(entry) and buffer.count <= SMALL

    def with_elements(self, entry: Entry) -> Entry:
        """For an entry that it `can_read`."""
        position = self._positions[entry.buffer]
        if position not in self._elements:
            raise NeedsElements(position)
        elements = self._elements[position][entry.start : entry.start + entry.size]
        spec = TensorSpec.of_sizes(elements.reshape(entry.shape), entry.dtype)
        return Entry(spec, entry.symbolic_spec)

    def truth_of(self, position: int) -> bool | None:
        """The one element of a boolean input; None where the plan must serve both."""
        if not self._may_read:
            return None
        if position not in self._elements:
            raise NeedsElements(position)
        return bool(self._elements[position].item())

    def _tensor_spec(self, expected: Spec, dtype: DType, shape: tuple[int, ...]) -> TensorSpec:
        hints: tuple[object, ...] = (None,) * len(shape)
        if isinstance(expected, TensorSpec) and expected.rank == len(shape):
            hints = expected.shape
        return TensorSpec(dtype, tuple(map(self._size, shape, hints)))

    def _size(self, value: int, hint: object) -> int:
        """A 0 or 1 is plain, since nearly every rule treats it apart. Others may later be 1."""
        if self._recording is None:
            return value
        size = self._recording.add_input(value)
        if value < 2 or (type(hint) is int and hint == value):
            return self._recording.fix(size)
        self._recording.keep_at_least(size, 1)
        formula = hint.formula if isinstance(hint, Recorded) else hint
        if not isinstance(formula, Expression):
            return size
        # Sizes that are declared alike, such as the lengths of a decoder's caches, become one size
        # where they are equal. If they ever differ, that costs one more plan.
        earlier = self._shared.setdefault(
            formula if depends_on_data(formula) else str(formula), size
        )
        return earlier if value_of(earlier) == value and earlier == size else size

    def _recorded_elements(self, position: int, elements: tuple[int, ...]) -> Array:
        spec = self.specs[position]
        assert isinstance(spec, TensorSpec)
        if self._recording is None:
            return np.array(elements, object)
        recorded = [self._recording.add_input(int(element)) for element in elements]
        if spec.dtype == BOOL:
            recorded = [bool(element) for element in recorded]
        return np.array(recorded, object)
