"""`nodes.ml.order_keys` inside a kernel."""

from __future__ import annotations

import numpy as np

from dataflow.native.codegen.values import Value
from nodes.ml.order_keys import key_type, missing_key


def order_key(x: Value) -> Value:
    bits = x.view(key_type(x.dtype))
    signs = bits >> 8 * x.dtype.itemsize - 1
    size = bits & ~missing_key(x.dtype)
    return (x != x).where(missing_key(x.dtype), (size ^ signs) - signs)


def sorting_key(number: Value) -> Value:
    """A signed integer as wide as the number that sorts as it does, with every NaN last."""
    signed = np.dtype(f"i{number.dtype.itemsize}")
    if number.dtype.kind == "f":
        return (number == number).where(order_key(number), np.iinfo(signed).max)
    if number.dtype.kind == "u":
        return number.view(signed) ^ np.iinfo(signed).min
    return number.astype(signed)
