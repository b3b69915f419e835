"""Sizes and seeded values that fit a model's inputs."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from dataflow.debug.feeds.known_values import known_setting, known_values, known_words
from dataflow.graph.graph import Graph
from dataflow.graph.shapes import determine_specs
from dataflow.misspellings import suggestion
from tensor_map.dtypes import BOOL, INT64, STRING, UINT8, is_float
from tensor_map.errors import FeedError, ShapeError
from tensor_map.memory.allocation import check_memory
from tensor_map.sizes.assumptions import Assumptions
from tensor_map.sizes.specs import MapSpec, OptionalSpec, Spec, TensorSpec, UnknownSpec

_USUAL_SIZES = (16, 32, 64, 224, 256, 512, 1)  # tried in turn for open axes after the first
_HIGHEST_RANK, _LARGEST_SIZE, _MOST_GUESSES = 8, 100_000, 30


def choose_sizes(
    graph: Graph, dims: Mapping[str, int], given: Mapping[str, Spec] | None = None
) -> dict[str, Spec]:
    """Concrete specs for the inputs.

    Sizes come from `dims`, or from the inputs that are `given`. Any other is 1 on a first axis, and
    otherwise the first that the shape rules accept, of the usual sizes and the model's own.
    """
    given = given or {}
    inputs, dims = _with_single_axes_set(graph.inputs, dims)
    inputs = _with_batches_named(inputs)
    first_axes: dict[str, bool] = {}
    known = {}
    for name, spec in inputs.items():
        fed = given.get(name)
        for axis, size in enumerate(spec.shape) if isinstance(spec, TensorSpec) else ():
            if not isinstance(size, int):
                is_first = axis == 0 and first_axes.get(str(size), True)
                first_axes[str(size)] = is_first or str(size).startswith("batch")
                if isinstance(fed, TensorSpec) and axis < fed.rank:
                    known[str(size)] = fed.concrete_shape[axis]
    known |= {_full_name(name, list(first_axes)): _checked(name, n) for name, n in dims.items()}
    attempts: list[dict[str, Spec]] = []
    for batch, usual in _guesses(graph):
        guessed = {name: batch if first else usual for name, first in first_axes.items()}
        sizes = guessed | _totals(guessed | known) | known
        specs = {name: given.get(name) or _sized(one, sizes) for name, one in inputs.items()}
        if specs not in attempts:
            attempts.append(specs)
            with suppress(ShapeError):
                determine_specs(graph, _with_settings(graph, specs, given), graph.constants)
                return specs
    return attempts[0]  # whose plan will say what does not fit


def _with_batches_named(inputs: Mapping[str, Spec]) -> dict[str, Spec]:
    """A recurrent state is [layers, batch, width], even where its file leaves the batch unnamed."""
    tensors = {name: one for name, one in inputs.items() if isinstance(one, TensorSpec)}
    firsts = [one.shape[0] for one in tensors.values() if one.rank]
    batch = next((size for size in firsts if not isinstance(size, int)), None)
    named = dict(inputs)
    for name, spec in tensors.items():
        is_state = [isinstance(size, int) for size in spec.shape] == [True, False, True]
        if is_state and batch is not None and str(spec.shape[1]) == "axis1":
            named[name] = spec.with_shape([spec.shape[0], batch, spec.shape[2]])
    return named


def _totals(sizes: Mapping[str, int]) -> dict[str, int]:
    """The sizes whose names say that they are sums, as a decoder's mask spans its past and present.

    Older exports call that `past_sequence_length + 1`, however many tokens are new.
    """
    totals = {}
    for name in sizes:
        terms = [term.strip() for term in name.split("+")]
        past = next((one for one in sizes if one.startswith("past_") and "+" not in one), "")
        new = past.removeprefix("past_")
        if new in sizes and (name == f"total_{new}" or terms == [past, "1"]):
            terms = [past, new]
        if len(terms) > 1 and all(term in sizes or term.isdecimal() for term in terms):
            totals[name] = sum(sizes[term] if term in sizes else int(term) for term in terms)
    return totals


def _with_settings(
    graph: Graph, specs: Mapping[str, Spec], given: Collection[str]
) -> dict[str, Spec]:
    """With the values that settings will get, so that only the branch that they take must fit."""
    valued = dict(specs)
    for name, spec in specs.items():
        if isinstance(spec, TensorSpec) and spec.size == 1 and name not in given:
            setting = known_setting(graph, name, spec.dtype)
            if setting is not None:
                valued[name] = TensorSpec.of(np.full(spec.concrete_shape, setting, spec.dtype))
    return valued


def _with_single_axes_set(
    declared: Mapping[str, Spec], dims: Mapping[str, int]
) -> tuple[dict[str, Spec], dict[str, int]]:
    """Applies the sizes that are named `INPUT:AXIS`, and returns the others."""
    inputs, others = dict(declared), {}
    for key, size in dims.items():
        name, _, axis = key.rpartition(":")
        spec = inputs.get(name)
        if not (isinstance(spec, TensorSpec) and axis.isdecimal()):
            others[key] = size
            continue
        shape, index = list(spec.shape), int(axis)
        if index >= spec.rank or isinstance(shape[index], int):
            raise FeedError(f"input {name!r} is {spec}, which has no open axis {index}")
        shape[index] = _checked(key, size)
        inputs[name] = spec.with_shape(shape)
    return inputs, others


def _guesses(graph: Graph) -> Iterator[tuple[int, int]]:
    """A size for open first axes, and one for the others."""
    yield from ((1, size) for size in _USUAL_SIZES)
    mentioned = list(_sizes_mentioned(graph))
    yield from ((1, size) for size in mentioned)
    yield from ((size, size) for size in (*_USUAL_SIZES, *mentioned))


def random_feeds(
    graph: Graph, specs: Mapping[str, Spec], seed: int, memory_limit: int
) -> dict[str, Any]:
    if seed < 0:
        raise FeedError(f"the seed is {seed}; expected a whole number, not below zero")
    generator = np.random.default_rng(seed)
    feeds: dict[str, Any] = {}
    for name, spec in specs.items():
        if isinstance(spec, TensorSpec):
            check_memory(spec.nbytes, memory_limit, f"input {name!r}, {spec},")
            elements = _tensor(graph, name, spec, _past_length(graph, specs), generator)
            feeds[name] = np.asarray(elements).astype(spec.dtype, order="C")
        elif isinstance(spec, MapSpec) and (keys := known_words(graph, name)):
            texts = isinstance(spec.element, UnknownSpec) and spec.element.dtype == STRING
            numbers = generator.integers(1, 10, len(keys))
            feeds[name] = dict(
                zip(keys, numbers.astype(str if texts else int).tolist(), strict=True)
            )
        elif not isinstance(spec, OptionalSpec):
            raise FeedError(
                f"input {name!r} is {spec}, which has no shape to fill: give it a value"
            )
    return feeds


def _sizes_mentioned(graph: Graph) -> Iterator[int]:
    """Exporters often leave an axis open and yet fix its size in a constant."""
    with Assumptions().recording():
        specs = determine_specs(graph, graph.inputs, graph.constants, lenient=True)
    sizes: dict[int, None] = {}
    for spec in specs.values():
        if isinstance(spec, TensorSpec) and spec.value is not None:
            is_shape = spec.dtype == INT64 and spec.value.size <= _HIGHEST_RANK
            sizes |= dict.fromkeys([*(spec.value.flat if is_shape else ()), *spec.value.shape])
    fresh = (int(size) for size in sizes if 1 < size <= _LARGEST_SIZE and size not in _USUAL_SIZES)
    yield from itertools.islice(fresh, _MOST_GUESSES)


def _full_name(name: str, names: list[str]) -> str:
    matches = [name] if name in names else [one for one in names if one.startswith(name)]
    matches = [one for one in matches if "+" not in one] or matches  # a sum follows from its terms
    if len(matches) > 1:
        raise FeedError(f"the size {name!r} could be {' or '.join(map(repr, matches))}")
    if not matches:
        raise FeedError(f"the model has no open size {name!r}{suggestion(name, names)}")
    return matches[0]


def _checked(name: str, size: Any) -> int:
    if not isinstance(size, int | np.integer) or size < 0:
        raise FeedError(f"the size {name!r} is {size!r}; expected a whole number, not below zero")
    return int(size)


def _sized(spec: Spec, sizes: Mapping[str, int]) -> Spec:
    if not isinstance(spec, TensorSpec):
        return spec
    return spec.with_shape([n if isinstance(n, int) else sizes[str(n)] for n in spec.shape])


def _past_length(graph: Graph, specs: Mapping[str, Spec]) -> int:
    """The tokens in a decoder's cache, after which new positions count on."""
    for name, spec in specs.items():
        declared = graph.inputs[name]
        if isinstance(declared, TensorSpec) and isinstance(spec, TensorSpec):
            for axis, size in zip(declared.shape, spec.concrete_shape, strict=True):
                if str(axis).startswith("past_") and "+" not in str(axis):
                    return size
    return 0


def _tensor(
    graph: Graph, name: str, spec: TensorSpec, past: int, generator: np.random.Generator
) -> Any:
    shape = spec.concrete_shape
    if "mask" in name.lower() and spec.dtype != STRING:
        return np.ones(shape)
    if is_float(spec.dtype):
        return generator.normal(size=shape)
    if spec.size == 1 and (setting := known_setting(graph, name, spec.dtype)) is not None:
        return np.full(shape, setting)
    if name == "position_ids" and shape:
        return np.broadcast_to(past + np.arange(shape[-1]), shape)
    choices = known_values(graph, name, spec.dtype)
    if choices is not None:
        return generator.choice(choices, shape)
    if spec.size == 1 and spec.dtype != BOOL:  # most likely a count, which zero would make idle
        return np.ones(shape)
    return generator.integers(0, 256 if spec.dtype == UINT8 else 2, shape)
