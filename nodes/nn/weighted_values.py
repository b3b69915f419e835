"""The last product of attention, for NumPy steps."""

from __future__ import annotations

import numpy as np

from tensor_map.dtypes import Array


def leave_out_hidden_values(weights: Array, values: Array, hidden: Array, mixed: Array) -> None:
    """Mends one item's `mixed = weights @ values`, where a weight of zero met NaN or an infinity.

    `weights` and `mixed` have a row for each [head, query], and `values` for each [shared head,
    key]. `hidden` is [query, key], and marks the keys that are no part of a query's result.
    """
    group = len(weights) // len(values)
    for head, query in np.argwhere(~np.isfinite(mixed).all(2)):
        seen = ~hidden[query]
        mixed[head, query] = weights[head, query, seen] @ values[head // group, seen]
