"""The Reduce family."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nodes.node import Node, Step
from nodes.reduction.statistics import (
    Axes,
    statistic_of,
)
from nodes.registry import implements
from nodes.support.axes import normalize_axis
from nodes.support.steps import call, copy, in_float32, in_order, known
from tensor_map.dtypes import BOOL, FLOAT32, FLOAT64, Array, DType, is_float
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.dimensions import product_of
from tensor_map.sizes.specs import Spec, TensorSpec, sized_by_data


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


def extremes_of(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value."""
    if dtype == BOOL:
        return False, True
    if is_float(dtype):
        return -np.inf, np.inf
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _maximum(x: Array, axes: Axes, out: Array) -> None:
    np.maximum.reduce(x, axes, out=out, keepdims=True, initial=extremes_of(x.dtype)[0])


def _minimum(x: Array, axes: Axes, out: Array) -> None:
    np.minimum.reduce(x, axes, out=out, keepdims=True, initial=extremes_of(x.dtype)[1])


def _log_sum_exp(x: Array, axes: Axes, out: Array) -> None:
    wide = x if is_float(x.dtype) else x.astype(FLOAT64)
    peak = np.max(wide, axes, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0)
    out[...] = np.log(np.sum(np.exp(wide - peak), axes, FLOAT64, keepdims=True)) + peak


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
        if rank == 0 and set(chosen) <= {0, -1}:  # PyTorch allows it, and exports it as it stands
            return ()
        return tuple(sorted({normalize_axis(axis, rank) for axis in chosen}))

    def determine_output_shape(self, x: TensorSpec, axes: TensorSpec | None = None) -> Spec:
        reduced = self.reduced_axes(x.rank, axes)
        if reduced is None:
            # A scalar's rank would say all of its shape, and then no plan would read the axes.
            return sized_by_data(x.dtype, x.rank if self.keepdims and x.rank else None)
        if self.keepdims:
            return x.with_shape([1 if axis in reduced else n for axis, n in enumerate(x.shape)])
        return x.with_shape([size for axis, size in enumerate(x.shape) if axis not in reduced])

    def symbolic_value(self, x: TensorSpec, axes: TensorSpec | None = None) -> Array | None:
        """For a count of elements that a model works out from a shape."""
        is_whole_list = x.rank == 1 and self.reduced_axes(1, axes) == (0,)
        if self.op_type not in ("ReduceProd", "ReduceSum") or not is_whole_list:
            return None
        sizes = list(x.sizes() or ())
        total = product_of(sizes) if self.op_type == "ReduceProd" else sum(sizes)
        return np.array([total] if self.keepdims else total, object)

    @in_float32
    def bind(self, x: Array, axes: Array | None = None, *, out: Array, scratch: Scratch) -> Step:
        reduced = self.reduced_axes(x.ndim, known(axes)) or ()
        kept = out.reshape([1 if axis in reduced else size for axis, size in enumerate(x.shape)])
        before, reduce, after = REDUCTIONS[self.op_type]
        is_widened = x.dtype == FLOAT32 and reduce in (_sum, _mean, _product)
        terms = x if before is None else scratch.like(x)
        total = statistic_of(x, reduced, scratch) if is_widened else kept
        steps = [] if before is None else [call(before, x, terms)]
        steps.append(call(reduce, terms, reduced, total))
        if after is not None:
            steps.append(call(after, total, kept, casting="unsafe"))
        elif is_widened:
            steps.append(copy(total, kept))
        return in_order(*steps)
