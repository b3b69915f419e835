"""`IOBinding`: the places that a run reads its inputs from and writes its outputs to."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from dataflow.misspellings import suggestion
from dataflow.stand_in.environment import check_device
from dataflow.stand_in.values import OrtValue, array_at, described, held_by
from tensor_map.dtypes import Array
from tensor_map.errors import FeedError
from tensor_map.values import detach


class IOBinding:
    """Inputs are read where they lie on each run. An output may share an input's memory."""

    def __init__(self, session: Any) -> None:
        inputs = [*session.get_inputs(), *session.get_overridable_initializers()]
        self._input_names = {one.name for one in inputs}
        self._output_names = {one.name for one in session.get_outputs()}
        self._inputs: dict[str, Any] = {}
        self._places: dict[str, Array | None] = {}  # None for new memory on each run
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """As in onnxruntime, a strided array is copied now, so later writes are not seen."""
        _check_name("input", name, self._input_names)
        is_array = isinstance(arr_on_cpu, np.ndarray)
        self._inputs[name] = np.asanyarray(arr_on_cpu, order="C") if is_array else arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, held_by(ortvalue))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, shape, element_type))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run gives the output new memory."""
        check_device(device_type)
        if buffer_ptr is None:
            self._bind_place(name, None)
        elif element_type is None or shape is None:
            raise FeedError(f"output {name!r} has a buffer_ptr, but no element_type or no shape")
        else:
            self._bind_place(name, array_at(buffer_ptr, shape, element_type))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        place = ortvalue.numpy()
        if not place.flags.writeable:
            raise FeedError(f"output {name!r} cannot be bound to a read-only array")
        self._bind_place(name, place)

    def get_outputs(self) -> list[OrtValue]:
        """In the order that they were bound."""
        return [OrtValue(self._results.get(name, place)) for name, place in self._places.items()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [detach(held_by(value)) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._places.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Memory is never behind."""

    synchronize_outputs = synchronize_inputs

    def _bind_place(self, name: str, place: Array | None) -> None:
        _check_name("output", name, self._output_names)
        self._places[name] = place
        self._results.pop(name, None)


def run_bound(binding: IOBinding, run: Callable[[list[str], dict[str, Any]], list[Any]]) -> None:
    """No bound memory is written unless every output fits its own."""
    places = binding._places
    if not places:
        raise FeedError("no output is bound: call bind_output first")
    results = dict(zip(places, run(list(places), binding._inputs), strict=True))
    bound = {name: place for name, place in places.items() if place is not None}
    for name, place in bound.items():
        result = results[name]
        if not isinstance(result, np.ndarray):
            raise FeedError(f"output {name!r} is no tensor, so it cannot be bound to memory")
        if (result.dtype, result.shape) != (place.dtype, place.shape):
            raise FeedError(
                f"output {name!r} is {described(result)}, but is bound to {described(place)}"
            )
    for name, place in bound.items():
        np.copyto(place, results.pop(name))
    binding._results = results


def _check_name(role: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise FeedError(f"the model has no {role} {name!r}{suggestion(name, known)}")
