"""Helpers for shape rules that meet specs of any kind, some of them hardly known."""

from __future__ import annotations

from collections.abc import Callable

from nodes.support.axes import require_one_element
from tensor_map.dtypes import DType, dtype_name
from tensor_map.errors import ShapeError
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import Shape, Size, size_from_data
from tensor_map.sizes.specs import OptionalSpec, SequenceSpec, Spec, TensorSpec, UnknownSpec


def unvalued(spec: Spec) -> Spec:
    return spec.without_value() if isinstance(spec, TensorSpec) else spec


def tensor_dtype(spec: Spec, what: str) -> DType | None:
    """The dtype, where it is known, of a value that must be a tensor."""
    if not isinstance(spec, TensorSpec | UnknownSpec):
        raise ShapeError(f"{what} must be a tensor")
    return spec.dtype


def sequence_element(spec: Spec, what: str = "the first input") -> Spec:
    """What is known of the items of a value that must be a sequence."""
    if isinstance(spec, SequenceSpec):
        return spec.element
    if spec != UnknownSpec():
        raise ShapeError(f"{what} must be a sequence")
    return spec


def as_element(spec: Spec) -> Spec:
    """The part of an item's spec that a sequence's spec keeps."""
    return UnknownSpec(spec.dtype) if isinstance(spec, TensorSpec) else spec


def require_scalar(spec: Spec | None, what: str, *dtypes: DType) -> None:
    """One element of one of the dtypes, if the input is given."""
    dtype = None if spec is None else tensor_dtype(spec, what)
    if dtype is not None and dtype not in dtypes:
        raise ShapeError(f"{what} must be {' or '.join(map(dtype_name, dtypes))}")
    if isinstance(spec, TensorSpec):
        require_one_element(spec, what)


def require_shape(spec: TensorSpec | None, what: str, shape: Shape) -> None:
    """If the input is given."""
    if spec is not None:
        try:
            for size, wanted in zip(spec.shape, shape, strict=True):
                same_size(size, wanted, "sizes")
        except (ShapeError, ValueError):
            raise ShapeError(
                f"{what} has shape {list(spec.shape)}; expected {list(shape)}"
            ) from None


def either(left: Spec, right: Spec, differing: Callable[[Size], Size] | None = None) -> Spec:
    """What holds for a value that has one of two specs.

    `differing` is given `left`'s size where the sizes differ, and returns the one to use.
    """
    if isinstance(left, TensorSpec | UnknownSpec) and isinstance(right, TensorSpec | UnknownSpec):
        if left.dtype is None or right.dtype is None or left.dtype != right.dtype:
            return UnknownSpec()
        if (
            isinstance(left, UnknownSpec)
            or isinstance(right, UnknownSpec)
            or left.rank != right.rank
        ):
            return UnknownSpec(left.dtype)
        widen = differing or (lambda size: size_from_data())
        pairs = zip(left.shape, right.shape, strict=True)
        return left.with_shape([a if a == b else widen(a) for a, b in pairs])
    if type(left) is type(right):
        return left if left == right else type(left)()  # type: ignore[call-arg]
    for one, other in ((left, right), (right, left)):
        if isinstance(one, OptionalSpec):
            return one if one.element == as_element(other) else OptionalSpec()
    return UnknownSpec()
