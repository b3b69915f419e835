"""Small pieces from which NumPy steps are built."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from nodes.node import Node, Step
from tensor_map.dtypes import FLOAT32, STRING, Array, DType, is_narrow_float
from tensor_map.memory.scratch import Scratch
from tensor_map.memory.weights import is_constant
from tensor_map.sizes.specs import TensorSpec, freeze

Bind = TypeVar("Bind", bound=Callable[..., Step])


def in_order(*steps: Step) -> Step:
    if len(steps) == 1:
        return steps[0]

    def step() -> None:
        for one in steps:
            one()

    return step


def call(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Step:
    return functools.partial(function, *arguments, **keywords)


def copy(source: Any, target: Array) -> Step:
    """Broadcasts and converts."""
    return call(np.copyto, target, source, "unsafe")


def assign(out: Array, function: Callable[..., Any], *arguments: Any) -> Step:
    """For a function that cannot write in place."""
    return lambda: np.copyto(out, function(*arguments), "unsafe")


def known(array: Array | None) -> TensorSpec | None:
    """The spec, with its value, of an input whose elements the shape rule has read."""
    return None if array is None else TensorSpec.of(array)


def zero_of(dtype: DType) -> Array:
    return np.full((), "", STRING) if dtype == STRING else np.zeros((), dtype)


def in_float32(bind: Bind) -> Bind:
    """Let a `bind` see float32 where the model has a narrower float, and round once at the end."""

    def widened(node: Node, *inputs: Any, **places: Any) -> Step:
        scratch: Scratch = places["scratch"]
        before: list[Step] = []
        after: list[Step] = []
        wide_inputs, wide_outputs = list(inputs), list(places["outputs"])
        for position, array in enumerate(inputs):
            if _is_narrow(array) and is_constant(array):
                widen = functools.partial(array.astype, FLOAT32)
                wide_inputs[position] = freeze(scratch.weights.derived(array, FLOAT32, widen))
            elif _is_narrow(array):
                wide_inputs[position] = scratch(array.shape, FLOAT32)
                before.append(copy(array, wide_inputs[position]))
        for position, array in enumerate(places["outputs"]):
            if _is_narrow(array):
                wide_outputs[position] = scratch(array.shape, FLOAT32)
                after.append(copy(wide_outputs[position], array))
        wide = {"out": wide_outputs[0], "outputs": tuple(wide_outputs), "scratch": scratch}
        step = bind(node, *wide_inputs, **{name: wide[name] for name in wide if name in keywords})
        return in_order(*before, step, *after)

    keywords = inspect.signature(bind).parameters
    return cast("Bind", widened)


def _is_narrow(array: Any) -> bool:
    return isinstance(array, np.ndarray) and is_narrow_float(array.dtype)
