"""`nodes.ml.order_keys` inside a kernel."""

from __future__ import annotations

from dataflow.native.codegen.values import Value
from nodes.ml.order_keys import key_type, missing_key


def order_key(x: Value) -> Value:
    bits = x.view(key_type(x.dtype))
    signs = bits >> 8 * x.dtype.itemsize - 1
    size = bits & ~missing_key(x.dtype)
    return (x != x).where(missing_key(x.dtype), (size ^ signs) - signs)
