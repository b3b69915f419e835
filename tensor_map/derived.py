"""Things computed from a constant, such as packed weights, kept for as long as the constant is."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

from tensor_map.dtypes import Array

Result = TypeVar("Result")

_results: dict[int, dict[Hashable, Any]] = {}


def is_constant(array: Array) -> bool:
    """Whether an array given to `Node.bind` already holds the elements that it always will."""
    return not array.flags.writeable


def derived(owner: object, key: Hashable, make: Callable[[], Result]) -> Result:
    """`make()`, once for each `owner` and `key`. The result must not refer to `owner`."""
    results = _results.get(id(owner))
    if results is not None and key in results:
        result: Result = results[key]
        return result
    if results is None:
        results = _results.setdefault(id(owner), {})
        weakref.finalize(owner, _results.pop, id(owner), None).atexit = False
    return cast("Result", results.setdefault(key, make()))
