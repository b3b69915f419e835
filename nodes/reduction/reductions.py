"""The Reduce family."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import normalize_axis, require_an_axis
from nodes.support.steps import call, in_float32, known
from tensor_map.dtypes import BOOL, FLOAT64, Array, is_float
from tensor_map.scratch import Scratch
from tensor_map.specs import Spec, TensorSpec, sized_by_data

Axes = tuple[int, ...]


def _sum(x: Array, axes: Axes, out: Array) -> None:
    np.add.reduce(x, axes, out.dtype, out, keepdims=True)


def _product(x: Array, axes: Axes, out: Array) -> None:
    np.multiply.reduce(x, axes, out.dtype, out, keepdims=True)


def _mean(x: Array, axes: Axes, out: Array) -> None:
    count = x.size // out.size
    if is_float(x.dtype):
        _sum(x, axes, out)
        out /= count
    else:
        total = np.add.reduce(
            x, axes, np.uint64 if x.dtype.kind == "u" else np.int64, keepdims=True
        )
        out[...] = (total - np.fmod(total, count)) // count


def _extremes(x: Array) -> tuple[Any, Any]:
    if x.dtype == BOOL:
        return False, True
    if is_float(x.dtype):
        return -np.inf, np.inf
    return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max


def _maximum(x: Array, axes: Axes, out: Array) -> None:
    np.maximum.reduce(x, axes, out=out, keepdims=True, initial=_extremes(x)[0])


def _minimum(x: Array, axes: Axes, out: Array) -> None:
    np.minimum.reduce(x, axes, out=out, keepdims=True, initial=_extremes(x)[1])


def _log_sum_exp(x: Array, axes: Axes, out: Array) -> None:
    wide = x if is_float(x.dtype) else x.astype(FLOAT64)
    peak = np.max(wide, axes, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0)
    out[...] = np.log(np.sum(np.exp(wide - peak), axes, keepdims=True)) + peak


#: For each operator: what is done to the elements, the reduction, and what is done to its result.
REDUCTIONS: dict[str, tuple[Any, Callable[[Array, Axes, Array], None], Any]] = {
    "ReduceL1": (np.absolute, _sum, None),
    "ReduceL2": (np.square, _sum, np.sqrt),
    "ReduceLogSum": (None, _sum, np.log),
    "ReduceLogSumExp": (None, _log_sum_exp, None),
    "ReduceMax": (None, _maximum, None),
    "ReduceMean": (None, _mean, None),
    "ReduceMin": (None, _minimum, None),
    "ReduceProd": (None, _product, None),
    "ReduceSum": (None, _sum, None),
    "ReduceSumSquare": (np.square, _sum, None),
}


@implements(*REDUCTIONS)
class Reduce(Node):
    axes: tuple[int, ...] | None = None  # an input from opset 18 on (13 for ReduceSum)
    keepdims: bool = True
    noop_with_empty_axes: bool = False

    def reduced_axes(self, rank: int, axes: TensorSpec | None = None) -> Axes | None:
        """In order; None where they are not known."""
        chosen = self.axes or () if axes is None or axes.size == 0 else axes.integers()
        if chosen is None:
            return None
        if not chosen and not self.noop_with_empty_axes:
            return tuple(range(rank))
        return tuple(sorted({normalize_axis(axis, rank) for axis in chosen}))

    def determine_output_shape(self, x: TensorSpec, axes: TensorSpec | None = None) -> Spec:
        reduced = self.reduced_axes(x.rank, axes)
        if reduced is None:
            require_an_axis(x, axes)
            return sized_by_data(x.dtype, x.rank if self.keepdims else None)
        if self.keepdims:
            return x.with_shape([1 if axis in reduced else n for axis, n in enumerate(x.shape)])
        return x.with_shape([size for axis, size in enumerate(x.shape) if axis not in reduced])

    @in_float32
    def bind(self, x: Array, axes: Array | None = None, *, out: Array, scratch: Scratch) -> Step:
        reduced = self.reduced_axes(x.ndim, known(axes)) or ()
        kept = out.reshape([1 if axis in reduced else size for axis, size in enumerate(x.shape)])
        before, reduce, after = REDUCTIONS[self.op_type]
        if before is None and after is None:
            return call(reduce, x, reduced, kept)
        terms = x if before is None else scratch.like(x)

        def step() -> None:
            if before is not None:
                before(x, terms)
            reduce(terms, reduced, kept)
            if after is not None:
                after(out, out, casting="unsafe")

        return step
