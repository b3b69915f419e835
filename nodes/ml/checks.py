"""Checks on the lists that these operators hold as attributes, and on their inputs."""

from __future__ import annotations

import numpy as np

from nodes.node import Node
from nodes.support.axes import require_rank
from tensor_map.dtypes import FLOAT32, INT64, STRING, Array, DType, is_float, is_integer
from tensor_map.errors import ModelError, ShapeError
from tensor_map.sizes.dimensions import Size
from tensor_map.sizes.specs import TensorSpec, freeze


def kind_of(dtype: DType) -> str:
    if dtype == STRING:
        return "text"
    return "floats" if is_float(dtype) else "integers" if is_integer(dtype) else dtype.name


def attribute_vector(node: Node, name: str, dtype: DType = FLOAT32) -> Array:
    """An attribute as a vector, which is empty if the attribute is not given."""
    given = getattr(node, name)
    if given is None or not given.size:
        return freeze(np.empty(0, dtype))
    kind, wanted = kind_of(given.dtype), kind_of(dtype)
    if kind != wanted and (kind, wanted) != ("integers", "floats"):
        raise ModelError(f"attribute {name!r} holds {kind}; expected {wanted}")
    return freeze(given.astype(dtype, copy=False).reshape(-1))


def one_of(node: Node, *names: str) -> tuple[str, Array]:
    """The one attribute among `names` that is given, with its elements. It may be empty."""
    given = [name for name in names if getattr(node, name) is not None]
    filled = [name for name in given if getattr(node, name).size] or given[:1]
    if len(filled) != 1:
        raise ModelError(f"it needs exactly one of the attributes {', '.join(names)}")
    name = filled[0]
    if name.endswith("tensor"):
        return name, attribute_vector(node, name, getattr(node, name).dtype)
    return name, attribute_vector(
        node, name, STRING if "string" in name else INT64 if "int" in name else FLOAT32
    )


def require_equal_lengths(**lists: Array) -> None:
    (first, expected), *others = lists.items()
    for name, values in others:
        if len(values) != len(expected):
            raise ModelError(
                f"{first} and {name} must have the same length, "
                f"but have {len(expected)} and {len(values)} entries"
            )


def require_within(values: Array, stop: int, what: str) -> None:
    for value in (values.min(), values.max()) if values.size else ():
        if not 0 <= value < stop:
            raise ModelError(f"{what} holds {value}, outside 0 to {stop - 1}")


def as_matrix(values: Array, rows: int, name: str, what: str) -> Array:
    if rows < 1 or not values.size or values.size % rows:
        raise ModelError(f"{name} has {values.size} entries, which do not fit {rows} {what}")
    return values.reshape(rows, -1)


def require_numbers(x: TensorSpec) -> None:
    if kind_of(x.dtype) not in ("floats", "integers"):
        raise ShapeError(f"input X holds {kind_of(x.dtype)}; expected numbers")


def rows_and_features(x: TensorSpec) -> tuple[Size, Size]:
    """A vector is one row."""
    require_numbers(x)
    require_rank(x, "input X", 1, 2)
    return x.shape[0] if x.rank == 2 else 1, x.shape[-1]
