"""Lowers a node on caches, by giving its own lowering entries that lie in them."""

from __future__ import annotations

from typing import Any

from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.kernels.attention.appending import append_call
from dataflow.native.kernels.attention.operands import (
    CacheEntry,
    as_stored,
)
from nodes.fused.cached import OnCaches, measured
from nodes.tensor.movement import Concat


@lowers(OnCaches)
def lower_on_caches(node: OnCaches, context: LoweringContext, *entries: Any) -> Lowered:
    inputs, outputs = list(entries), list[Any](context.outputs)
    for places, caches in ((inputs, node.reads), (outputs, node.writes)):
        for position, cache in caches.items():
            places[position] = CacheEntry(measured(cache, places[position].tensor), cache)
    if isinstance(node.inner, Concat):
        return append_call(inputs[0], as_stored(inputs[1]), outputs[0])
    return context.lower(node.inner, inputs, outputs)
