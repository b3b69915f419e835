"""What a session computes once from several constants together."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from tensor_map.dtypes import Array
from tensor_map.memory.paging import release
from tensor_map.memory.weights import WeightStore
from tensor_map.sizes.specs import SMALL

Result = TypeVar("Result")


def derived_from(
    weights: WeightStore,
    sources: Sequence[Array | None],
    form: Hashable,
    make: Callable[[], Result],
) -> Result:
    """`weights.derived` for the first source, where the others also decide the result."""
    first, *others = sources
    tokens = tuple(None if one is None else _token(weights, one) for one in others)

    def make_and_release() -> Result:
        result = make()
        release(one for one in others if one is not None)  # the store releases the first
        return result

    return weights.derived(first, (form, tokens), make_and_release)


def _token(weights: WeightStore, source: Array) -> Hashable:
    """Equal only for the same elements. The store keeps a large array alive beside its token."""
    if source.size <= SMALL:
        return source.dtype, source.shape, source.tobytes()
    return weights.derived(source, "token", object)
