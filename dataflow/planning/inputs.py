"""The slots that a stage reads, as entries whose sizes are recorded."""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np

from dataflow.planning.stage import Frame, Input
from tensor_map.dtypes import BOOL, INT32, INT64, Array
from tensor_map.memory.entries import Buffer, Entry
from tensor_map.sizes.dimensions import Expression, depends_on_data
from tensor_map.sizes.recording import Recording
from tensor_map.sizes.specs import SMALL, MapSpec, Spec, TensorSpec, spec_of

#: Plans read the elements of small tensors of these dtypes, and of no others.
READABLE = (INT64, INT32, BOOL)


class Inputs:
    """Unless the plan `is_template`, every size is fixed. For a listing the frame holds specs.

    A hint is what a shape pass said of a value. It may be wrong, so it only chooses the guards.
    """

    def __init__(
        self, frame: Frame, recording: Recording, is_template: bool, may_read: bool
    ) -> None:
        self._frame = frame
        self._recording = recording
        self._is_template = is_template
        self._may_read = may_read
        self.taken: dict[int, Input] = {}
        #: By slot, each value's name and the entry that the stage's actions use.
        self.loaded: dict[int, tuple[str, Entry]] = {}
        self._specs: dict[int, Spec] = {}
        self._elements: dict[int, Array] = {}
        self._slots: dict[Buffer | None, int] = {}
        self._shared: dict[Hashable, int | None] = {}

    def spec_in(self, slot: int, hint: Spec | None, is_feed: bool = False) -> Spec:
        if slot not in self._specs:
            value = self._frame[slot]
            spec = value if isinstance(value, Spec) else spec_of(value)
            if isinstance(spec, TensorSpec):
                self._specs[slot] = self._tensor_spec(slot, spec, hint, is_feed)
            else:  # a dict does not tell its dtypes
                self._specs[slot] = hint if isinstance(hint, MapSpec) else spec
                self.taken[slot] = Input(slot, spec)
        return self._specs[slot]

    def load(self, slot: int, name: str, hint: Spec | None) -> Entry:
        entry = Entry(self.spec_in(slot, hint), hint)
        self._slots[entry.buffer] = slot
        self.loaded[slot] = (name, entry)
        if isinstance(hint, TensorSpec) and hint.symbols is not None and self.can_read(entry):
            self._read(slot, hint.symbols.ravel().tolist())
            return self.with_elements(entry)
        return entry

    def holds(self, entry: Entry) -> bool:
        """Whether it is an input, or a view of one."""
        return entry.buffer in self._slots

    def could_read(self, entry: Entry) -> bool:
        """Whether a stage that had this value as an input could read its elements."""
        if not self._may_read or entry.dtype not in READABLE:
            return False
        return (entry.rank <= 1 or not entry.has_recorded_sizes) and entry.size <= SMALL

    def can_read(self, entry: Entry) -> bool:
        """Whether it is a small input, or a view of one."""
        slot = self._slots.get(entry.buffer)
        return slot is not None and self.could_read(self.loaded[slot][1])

    def with_elements(self, entry: Entry) -> Entry:
        """For an entry that it `can_read`."""
        fix = self._recording.fix
        start, shape = fix(entry.start), list(map(fix, entry.shape))
        elements = self._read(self._slots[entry.buffer])[start : start + math.prod(shape)]
        spec = TensorSpec.of_sizes(elements.reshape(shape), entry.dtype)
        return Entry(spec, entry.symbolic_spec)

    def truth_in(self, slot: int) -> bool | None:
        """The one element of a boolean input; None where the plan must serve both."""
        return bool(self._read(slot).item()) if self._may_read else None

    def _tensor_spec(
        self, slot: int, given: TensorSpec, hint: Spec | None, is_feed: bool
    ) -> TensorSpec:
        hints: tuple[object, ...] = (None,) * given.rank
        if isinstance(hint, TensorSpec) and hint.rank == given.rank:
            hints = hint.shape
        follow_data = [not is_feed and _may_follow_data(one) for one in hints]
        sizes = [
            self._recording.add_input(value, 0, from_data)
            for value, from_data in zip(given.concrete_shape, follow_data, strict=True)
        ]
        self.taken[slot] = Input(slot, given.dtype, tuple(map(self._recording.register_of, sizes)))
        shape = []
        for size, size_hint, from_data in zip(sizes, hints, follow_data, strict=True):
            # Nearly every rule treats a 0 apart. But a Concat of many counts must not ask each.
            is_zero = not from_data and size == 0
            shape.append(0 if is_zero else self._simplest(size, size_hint))
        return TensorSpec(given.dtype, tuple(shape))

    def _simplest(self, size: int, hint: object) -> int:
        """Sizes that are declared alike, such as a decoder's caches' lengths, become one size."""
        if not self._is_template or (type(hint) is int and size == hint):
            return self._recording.fix(size)
        if not isinstance(hint, Expression):
            return size
        key = hint if depends_on_data(hint) else str(hint)
        earlier = self._shared.setdefault(key, size)
        if earlier is not None and earlier == size:
            return earlier
        self._shared[key] = None  # the name misleads, and to ask again would multiply the plans
        return size

    def _read(self, slot: int, hints: list[object] | None = None) -> Array:
        if slot not in self._elements:
            spec, recording = self._specs[slot], self._recording
            assert isinstance(spec, TensorSpec)
            values = self._frame[slot].ravel().tolist()
            recording.fix(math.prod(spec.concrete_shape))
            if hints is None or len(hints) != len(values):
                hints = [None] * len(values)
            sizes = [
                recording.add_input(int(value), from_data=_may_follow_data(hint))
                for value, hint in zip(values, hints, strict=True)
            ]
            registers = tuple(map(recording.register_of, sizes))
            self.taken[slot] = self.taken[slot]._replace(elements=registers)
            known = map(bool, sizes) if spec.dtype == BOOL else map(self._simplest, sizes, hints)
            self._elements[slot] = np.array(list(known), object)
        return self._elements[slot]


def _may_follow_data(hint: object) -> bool:
    return hint is None or (isinstance(hint, Expression) and depends_on_data(hint))
