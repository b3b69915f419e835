"""Covers a run of elements without a mask, which many processors store slowly."""

from __future__ import annotations

from collections.abc import Callable

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Value


def cover(
    k: Builder,
    count: Value,
    lanes: int,
    visit: Callable[[Value, int], None],
    is_contiguous: Value | None = None,
) -> None:
    """Calls `visit(first, lanes)` over `count` elements. The last vector may overlap.

    It takes one element at a time if they fill no vector, or unless the run `is_contiguous`.
    """
    fills_one = count >= lanes
    for has_vectors in k.either(fills_one if is_contiguous is None else fills_one & is_contiguous):
        step = lanes if has_vectors else 1
        with k.loop(0, count, step) as first:
            visit(first.at_most(count - step), step)
