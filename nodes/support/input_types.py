"""The types that an operator allows for its inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from onnx import helper

from tensor_map.dtypes import DType, dtype_from_code, dtype_name
from tensor_map.errors import ShapeError
from tensor_map.sizes.specs import Spec, TensorSpec, UnknownSpec

#: float32, float16, float64 and bfloat16.
FLOATS = tuple(map(dtype_from_code, (1, 10, 11, 16)))
INDICES = (np.dtype(np.int32), np.dtype(np.int64))
BYTES = (np.dtype(np.int8), np.dtype(np.uint8))
EVERY_DTYPE = frozenset(map(dtype_from_code, helper.get_all_tensor_dtypes()))


class InputTypeError(ShapeError):
    """An operator was given a type that it does not take, which no other sizes would mend."""


class InputType(NamedTuple):
    name: str
    dtypes: frozenset[DType]
    only_tensors: bool
    #: The first input whose element type this one must share; perhaps itself.
    like: int


def taking(**inputs: Iterable[DType] | str) -> tuple[InputType, ...]:
    """The `input_rules` of a class whose operator has no ONNX schema, in the order of its inputs.

    Each input is given its dtypes, or the name of an earlier input whose dtype it shares. Inputs
    after the last that is named may be tensors of any type.
    """
    rules: dict[str, InputType] = {}
    for position, (name, allowed) in enumerate(inputs.items()):
        if isinstance(allowed, str):
            rules[name] = rules[allowed]._replace(name=name)
        else:
            rules[name] = InputType(name, frozenset(allowed), True, position)
    return tuple(rules.values())


def any_tensor(name: str, position: int) -> InputType:
    return InputType(name, EVERY_DTYPE, only_tensors=True, like=position)


def check_types(allowed: Sequence[InputType], inputs: Sequence[Spec | None]) -> None:
    shared: dict[int, DType] = {}
    for position, (rule, spec) in enumerate(zip(allowed, inputs, strict=False)):
        if spec is None:
            continue
        if not isinstance(spec, TensorSpec):
            if rule.only_tensors and not isinstance(spec, UnknownSpec):
                raise InputTypeError(f"input {position} ({rule.name}) must be a tensor")
        elif spec.dtype not in rule.dtypes:
            names = sorted(map(dtype_name, rule.dtypes))
            raise InputTypeError(
                f"input {position} ({rule.name}) cannot be {dtype_name(spec.dtype)}: "
                f"the operator takes {', '.join(names) or 'no tensor'} there"
            )
        elif shared.setdefault(rule.like, spec.dtype) != spec.dtype:
            raise InputTypeError(
                f"inputs {rule.like} and {position} must have one element type, "
                f"but are {dtype_name(shared[rule.like])} and {dtype_name(spec.dtype)}"
            )
