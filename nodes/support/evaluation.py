"""Calls a node's rule and steps on behalf of a graph, so that every failure names the node."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nodes.custom import is_custom
from nodes.node import Node, Step
from nodes.support.input_types import check_types
from nodes.support.signature import signature_of
from tensor_map.dtypes import Array
from tensor_map.errors import DataflowError, ExecutionError, MemoryLimitError, ShapeError
from tensor_map.memory.allocation import check_memory
from tensor_map.memory.entries import Holder
from tensor_map.memory.mapping import read
from tensor_map.memory.scratch import Scratch
from tensor_map.process.interruptions import reraise_interruption
from tensor_map.sizes.dimensions import UndecidedError, is_number
from tensor_map.sizes.recording import is_recorded
from tensor_map.sizes.specs import Spec, TensorSpec, UnknownSpec, is_plannable, spec_of

_MOST_LISTED = 12
_MOST_AXES = 64  # NumPy's limits
_LARGEST_EXTENT = sys.maxsize // 16


def output_specs(node: Node, inputs: Sequence[Spec | None]) -> tuple[Spec, ...]:
    """What the node's shape rule says: a spec for each output that the operator can have."""
    if not node.accepts_unknown and UnknownSpec in map(type, inputs):
        return (UnknownSpec(),) * len(node.outputs)
    try:
        check_types(node.input_types, inputs)
        result = node.determine_output_shape(*as_shown_to(node, inputs))
        specs: tuple[Spec, ...] = result if isinstance(result, tuple) else (result,)
        if any(node.outputs[len(specs) :]):
            raise ShapeError(f"it has {len(node.outputs)} outputs but makes {len(specs)}")
        for spec in specs:
            if isinstance(spec, TensorSpec):
                _check_shape(spec)
    except UndecidedError:
        return (UnknownSpec(),) * len(node.outputs)
    except Exception as error:
        pairs = zip(node.inputs[:_MOST_LISTED], inputs, strict=False)
        given = ", ".join(f"{name!r} {spec}" for name, spec in pairs if name)
        kind = _kind_of(error, ShapeError)
        raise kind(f"{node}: {error}" + (f" (inputs: {given})" if given else "")) from error
    return specs


def as_shown_to(node: Node, specs: Sequence[Spec | None]) -> Sequence[Spec | None]:
    """A user's node is promised plain integers, so recorded sizes are pinned for it."""
    return list(map(_pinned, specs)) if is_custom(type(node)) else specs


def _pinned(spec: Spec | None) -> Spec | None:
    if not isinstance(spec, TensorSpec) or spec.value is not None:
        return spec
    if spec.symbols is not None:
        sizes = np.array(_pinned_sizes(spec.symbols.flat), object)
        return TensorSpec.of_sizes(sizes.reshape(spec.symbols.shape), spec.dtype)
    return spec.with_shape(_pinned_sizes(spec.shape))


def _pinned_sizes(sizes: Iterable[Any]) -> list[Any]:
    return [int(size) if is_recorded(size) else size for size in sizes]


def bind_step(node: Node, inputs: Sequence[Any], outputs: Sequence[Any], scratch: Scratch) -> Step:
    keywords = signature_of(type(node)).bind_keywords
    places = {"out": outputs[0], "outputs": tuple(outputs), "scratch": scratch}
    if "places" not in keywords:
        places = {name: place for name, place in places.items() if name in keywords}
    try:
        return node.bind(*inputs, **places)
    except Exception as error:
        raise blame(node, error) from error


def is_wanted(node: Node, position: int) -> bool:
    """Whether an output needs a place. An operator's only output always does."""
    if position < len(node.outputs) and node.outputs[position]:
        return True
    return position == 0 and "out" in signature_of(type(node)).bind_keywords


def evaluate(node: Node, inputs: Sequence[Any], memory_limit: int) -> list[Any]:
    """Run a node once, on values, with its outputs in new memory."""
    with np.errstate(all="ignore"):
        if type(node).compute is not Node.compute:
            try:
                results = node.compute(*inputs)
            except Exception as error:
                raise blame(node, error) from error
            results = results if isinstance(results, tuple) else (results,)
            return [np.asarray(one) if isinstance(one, np.generic) else one for one in results]
        return _plan_and_run(node, inputs, memory_limit)


def blame(node: Node, error: Exception) -> DataflowError:
    """`error` as one of ours that names the node. What a signal handler raised is raised again."""
    return _kind_of(error, ExecutionError)(f"{node}: {str(error) or type(error).__name__}")


def _kind_of(error: Exception, otherwise: type[DataflowError]) -> type[DataflowError]:
    reraise_interruption(error)
    if isinstance(error, MemoryError):
        return MemoryLimitError
    return type(error) if isinstance(error, DataflowError) else otherwise


def check_size(node: Node, spec: Spec, memory_limit: int) -> None:
    if isinstance(spec, TensorSpec) and spec.nbytes > memory_limit:
        check_memory(spec.nbytes, memory_limit, f"{node}: its output {spec}")


def _plan_and_run(node: Node, values: Sequence[Any], memory_limit: int) -> list[Any]:
    given = [
        TensorSpec.of(value) if isinstance(value, np.ndarray) else spec_of(value) if name else None
        for name, value in zip(node.inputs, values, strict=True)
    ]
    specs = output_specs(node, given)
    if all(isinstance(spec, TensorSpec) and spec.value is not None for spec in specs):
        return [spec.value for spec in specs if isinstance(spec, TensorSpec)]
    if not all(map(is_plannable, specs)):
        raise ExecutionError(f"{node}: its output is sized by data, but it has no compute method")
    starts = node.view_starts(*given)
    outputs: list[Any] = []
    for position, spec in enumerate(specs):
        check_size(node, spec, memory_limit)
        if not isinstance(spec, TensorSpec):
            outputs.append(Holder())
        elif starts is not None:
            run = values[0].reshape(-1)[starts[position] :][: spec.size]
            outputs.append(run.reshape(spec.shape))
        else:
            outputs.append(_allocate(node, spec) if is_wanted(node, position) else None)
    if starts is None and not are_empty(node, specs):
        places = [
            value if spec is None or isinstance(spec, TensorSpec) else Holder(value)
            for value, spec in zip(values, given, strict=True)
        ]
        step = bind_step(node, places, outputs, Scratch(memory_limit))
        try:
            step()
        except Exception as error:
            raise blame(node, error) from error
    return [read(output) for output in outputs]


def _allocate(node: Node, spec: TensorSpec) -> Array:
    try:
        return np.empty(spec.concrete_shape, spec.dtype)
    except MemoryError as error:
        raise blame(node, error) from error


def are_empty(node: Node, specs: Sequence[Spec]) -> bool:
    """Whether no output has an element, so that the node need not be bound."""
    return all(
        not name or (isinstance(spec, TensorSpec) and 0 in spec.shape)
        for name, spec in zip(node.outputs, specs, strict=False)
    )


def _check_shape(spec: TensorSpec) -> None:
    if spec.rank > _MOST_AXES:
        raise ShapeError(f"its output would have {spec.rank} axes; at most {_MOST_AXES} fit")
    sizes = [size for size in spec.shape if is_number(size)]
    if all(size > 0 for size in sizes):  # a huge one meets the memory limit
        return
    if any(size < 0 for size in sizes):
        raise ShapeError(f"its output would have a negative size: {spec}")
    if math.prod(size or 1 for size in sizes) > _LARGEST_EXTENT:
        raise ShapeError(f"its output would have sizes too large to index: {spec}")
