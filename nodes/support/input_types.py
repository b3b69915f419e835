"""The types that the standard allows for an operator's inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensor_map.dtypes import DType, dtype_name
from tensor_map.errors import ShapeError
from tensor_map.specs import Spec, TensorSpec, UnknownSpec


class InputType(NamedTuple):
    name: str
    dtypes: frozenset[DType]
    only_tensors: bool
    #: The first input whose element type this one must share; perhaps itself.
    like: int


def check_types(allowed: Sequence[InputType], inputs: Sequence[Spec | None]) -> None:
    shared: dict[int, DType] = {}
    for position, (rule, spec) in enumerate(zip(allowed, inputs, strict=False)):
        if spec is None:
            continue
        if not isinstance(spec, TensorSpec):
            if rule.only_tensors and not isinstance(spec, UnknownSpec):
                raise ShapeError(f"input {position} ({rule.name}) must be a tensor")
        elif spec.dtype not in rule.dtypes:
            names = sorted(map(dtype_name, rule.dtypes))
            raise ShapeError(
                f"input {position} ({rule.name}) cannot be {dtype_name(spec.dtype)}: "
                f"the operator takes {', '.join(names) or 'no tensor'} there"
            )
        elif shared.setdefault(rule.like, spec.dtype) != spec.dtype:
            raise ShapeError(
                f"inputs {rule.like} and {position} must have one element type, "
                f"but are {dtype_name(shared[rule.like])} and {dtype_name(spec.dtype)}"
            )
