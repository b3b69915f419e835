"""Checks on axes and ranks that shape rules share."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tensor_map.dtypes import is_integer
from tensor_map.errors import ShapeError
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import Shape, Size, size_from_data
from tensor_map.sizes.specs import TensorSpec


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    normal = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(normal)) != len(normal):
        raise ShapeError(f"axes {list(normal)} name an axis twice")
    return normal


def require_rank(spec: TensorSpec, what: str, *ranks: int) -> None:
    if spec.rank not in ranks:
        raise ShapeError(f"{what} has rank {spec.rank}; expected {' or '.join(map(str, ranks))}")


def require_least_rank(spec: TensorSpec, what: str, rank: int) -> None:
    if spec.rank < rank:
        raise ShapeError(f"{what} has rank {spec.rank}; expected at least {rank}")


def require_an_axis(x: TensorSpec, *lists: TensorSpec | None) -> None:
    """For inputs that list something for each chosen axis, and whose elements are not known."""
    if x.rank == 0 and any(one is not None and one.is_concrete and one.size for one in lists):
        raise ShapeError("a scalar has no axis")


def same_shape(left: Shape, right: Shape, what: str) -> Shape:
    """The shape that both must be. `what` names them, in the plural, for the error."""
    try:
        return tuple(same_size(a, b, what) for a, b in zip(left, right, strict=True))
    except (ShapeError, ValueError):
        raise ShapeError(f"{what} differ: {list(left)} and {list(right)}") from None


def require_integers(spec: TensorSpec, what: str) -> None:
    if not is_integer(spec.dtype):
        raise ShapeError(f"{what} must be integers")


def require_one_element(spec: TensorSpec | None, what: str) -> None:
    if spec is not None and spec.is_concrete and spec.size != 1:
        raise ShapeError(f"{what} must have exactly one element")


def one_size(spec: TensorSpec, what: str) -> Size:
    """The size that a tensor of one element holds. Where it is not known, it depends on data."""
    require_one_element(spec, what)
    if spec.value is not None:
        number = spec.value.item()
        if not math.isfinite(number):
            raise ShapeError(f"{what} is {number}, which is no size")
        return int(number)
    return size_from_data() if spec.symbols is None else spec.symbols.item()
