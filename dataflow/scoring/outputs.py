"""Turns a model's outputs into flat columns."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.scoring.rows import as_cells
from tensor_map.dtypes import FLOAT32, STRING, Array
from tensor_map.errors import FeedError


def columns_of(name: str, value: Any, count: int, keep_whole: bool) -> dict[str, Array]:
    """The columns of one output of `count` rows.

    With `keep_whole`, for rows that may differ in shape, there is one column of arrays.
    """
    if isinstance(value, list) and len(value) == count and all(type(one) is dict for one in value):
        return _from_maps(name, value)
    if not isinstance(value, np.ndarray):
        if count > 1:
            raise _not_by_row(name, "is no tensor")
        return {name: as_cells([value])}
    if value.shape[:1] != (count,):
        if count > 1:
            raise _not_by_row(name, f"has shape {list(value.shape)} for {count} rows")
        value = value[np.newaxis]
    if keep_whole:
        return {name: as_cells(list(value))}
    matrix = value.reshape(count, value.size // count)
    if matrix.shape[1] == 1:
        return {name: matrix[:, 0]}
    places = np.ndindex(*(size for size in value.shape[1:] if size != 1))
    names = ["_".join([name, *map(str, place)]) for place in places]
    return dict(zip(names, matrix.T, strict=True))


def _from_maps(name: str, maps: list[dict[Any, Any]]) -> dict[str, Array]:
    """ZipMap's: each has the same keys, and float32 scores as Python's floats."""
    return {
        f"{name}_{key}": np.array(
            [one[key] for one in maps], FLOAT32 if isinstance(first, float) else STRING
        )
        for key, first in maps[0].items()
    }


def _not_by_row(name: str, problem: str) -> FeedError:
    return FeedError(
        f"output {name!r} {problem}, so it cannot be split into rows: leave it out, or score "
        "with a batch size of 1"
    )
