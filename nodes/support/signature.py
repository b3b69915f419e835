"""An operator's schema, read from its class: annotations are attributes, parameters are inputs."""

from __future__ import annotations

import inspect
import sys
import types
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Literal

import numpy as np

from tensor_map.errors import ModelError


@dataclass(frozen=True)
class NodeSignature:
    attributes: dict[str, Any]  # each one's annotation
    required_inputs: tuple[str, ...]
    most_inputs: int
    bind_keywords: frozenset[str]


def signature_of(node_class: Any) -> NodeSignature:
    return _read_signature(node_class)


@cache
def _read_signature(node_class: Any) -> NodeSignature:
    attributes = {
        name: annotation
        for name, annotation in typing.get_type_hints(node_class).items()
        if not name.startswith("_") and typing.get_origin(annotation) is not ClassVar
    }
    parameters = _input_parameters(node_class)
    named = [one for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD]
    variadic = any(one.kind is one.VAR_POSITIONAL for one in parameters)
    return NodeSignature(
        attributes,
        tuple(one.name for one in named if one.default is one.empty),
        sys.maxsize if variadic else len(named),
        frozenset(inspect.signature(node_class.bind).parameters),
    )


def _input_parameters(node_class: Any) -> list[inspect.Parameter]:
    """Those of the shape rule after `self`, or of a `Composite`'s definition after its graph."""
    if getattr(node_class, "is_composite", False):
        return list(inspect.signature(node_class.define).parameters.values())[2:]
    return list(inspect.signature(node_class.determine_output_shape).parameters.values())[1:]


def convert_attribute(name: str, value: Any, annotation: Any) -> Any:
    """`value` in the form that `annotation` asks for. Lists may come as arrays."""
    options = list(_alternatives(annotation))
    for option in options:
        kind = typing.get_origin(option) or option
        if kind is Literal:
            if isinstance(value, int | str) and value in typing.get_args(option):
                return value
        elif kind is np.ndarray:
            if isinstance(value, np.ndarray | list | tuple):
                return np.asarray(value)
        elif kind is tuple:
            if isinstance(value, np.ndarray | list | tuple):
                items = value.tolist() if isinstance(value, np.ndarray) else value
                element = typing.get_args(option)[0]
                return tuple(convert_attribute(name, item, element) for item in items)
        elif kind in (float, bool) and isinstance(value, int):
            return kind(value)
        elif kind is Any or isinstance(value, kind):
            return value
    expected = " or ".join(_describe(option) for option in options if option is not type(None))
    shown = repr(value) if isinstance(value, int | float | str) else f"a {type(value).__name__}"
    raise ModelError(f"attribute {name!r} is {shown}; expected {expected}")


def _alternatives(annotation: Any) -> Iterator[Any]:
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        yield from typing.get_args(annotation)
    else:
        yield annotation


def _describe(option: Any) -> str:
    kind = typing.get_origin(option) or option
    if kind is Literal:
        return " or ".join(map(repr, typing.get_args(option)))
    names: dict[Any, str] = {tuple: "a list", np.ndarray: "a list or tensor", str: "a string"}
    return names.get(kind, kind.__name__.lower())
