"""MaxPool, AveragePool, LpPool and their global forms."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from nodes.elementwise.arithmetic import require_floats
from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.steps import call, copy, in_float32, in_order
from nodes.support.windows import Slide, Windowed, bind_windows
from tensor_map.dtypes import INT64, Array, DType, is_float
from tensor_map.errors import ModelError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.specs import TensorSpec


class Pool(Windowed):
    ceil_mode: bool = False

    may_not_fit = True

    def prepare(self) -> None:
        super().prepare()
        if not self.kernel_shape:
            raise ModelError("attribute 'kernel_shape' is required")

    @property
    def rounds_up(self) -> bool:
        return self.ceil_mode

    def pooled(self, x: TensorSpec) -> TensorSpec:
        return x.with_shape((*x.shape[:2], *self.output_sizes(x.shape[2:], self.kernel_shape)))

    def _bind_reduction(
        self, combine: np.ufunc, x: Array, fill: Any, out: Array, scratch: Scratch
    ) -> Step:
        """Reduces along one axis at a time, which costs the sum of the kernel's sizes."""
        steps: list[Step] = []
        for axis, slide in enumerate(self.slides(x.shape[2:], self.kernel_shape), 2):
            shape = (*out.shape[: axis + 1], *x.shape[axis + 1 :])
            result = out if axis == x.ndim - 1 else scratch(shape, x.dtype)
            still = [Slide.pointwise(size) for size in x.shape[axis + 1 :]]
            windows, padding = bind_windows(x, [slide, *still], fill, scratch)
            taps = np.moveaxis(windows.squeeze(tuple(range(axis + 1, x.ndim))), axis, 0)
            steps += padding
            if len(taps) > taps.shape[-1]:
                steps.append(call(combine.reduce, taps, 0, None, result))
            else:  # NumPy would run its inner loop along the few taps
                steps.append(copy(taps[0], result))
                steps += [call(combine, result, tap, out=result) for tap in taps[1:]]
            x = result
        return in_order(*steps)


@implements("MaxPool")
class MaxPool(Pool):
    storage_order: Literal[0, 1] = 0

    def determine_output_shape(self, x: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
        pooled = self.pooled(x)
        return pooled, pooled.with_dtype(INT64)

    @in_float32
    def bind(self, x: Array, *, outputs: Sequence[Array | None], scratch: Scratch) -> Step:
        out, indices = outputs
        if out is None:
            assert indices is not None
            out = scratch(indices.shape, x.dtype)
        maxima = self._bind_reduction(np.maximum, x, _lowest(x.dtype), out, scratch)
        if indices is None:
            return maxima
        return in_order(maxima, self._bind_indices(x, out, indices, scratch))

    def _bind_indices(self, x: Array, maxima: Array, indices: Array, scratch: Scratch) -> Step:
        """The first element of each window that is its maximum."""
        sizes = x.shape[2:]
        slides = self.slides(sizes, self.kernel_shape)
        numbers = np.arange(math.prod(sizes)).reshape(sizes, order="CF"[self.storage_order])  # type: ignore[call-overload]
        planes = np.arange(math.prod(x.shape[:2])) * numbers.size
        planes = planes.reshape(*x.shape[:2], *[1] * len(sizes))
        values, pad_values = bind_windows(x, slides, 0, scratch)
        places, pad_places = bind_windows(numbers, slides, -1, scratch)
        pad = in_order(*pad_values, *pad_places)

        def step() -> None:
            pad()
            indices[...] = -1
            for tap in reversed(list(np.ndindex(self.kernel_shape))):
                value, place = values[:, :, *tap], places[tap]
                found = ((value == maxima) | (value != value)) & (place >= 0)
                np.add(place, planes, indices, where=found)

        return step


@implements("AveragePool")
class AveragePool(Pool):
    count_include_pad: bool = False

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_floats(x)
        return self.pooled(x)

    def counted_positions(self, slide: Slide) -> tuple[int, int]:
        """Along one axis, where the taps that a mean is over start and end."""
        start, end = 0, slide.size
        if self.count_include_pad:
            start, end = -slide.before, slide.size + slide.after
            if slide.dilation > 1:  # what `ceil_mode` adds counts in ONNX's tests; not in PyTorch,
                end = slide.reach  # which has no dilation here
        return start, end

    def counted_taps(self, slide: Slide) -> Array:
        """For each output along one axis, how many taps its mean is over."""
        (start, end), positions = self.counted_positions(slide), slide.positions()
        return np.maximum(((positions >= start) & (positions < end)).sum(1), 1)  # type: ignore[no-any-return]

    @in_float32
    def bind(self, x: Array, *, out: Array, scratch: Scratch) -> Step:
        counts = map(self.counted_taps, self.slides(x.shape[2:], self.kernel_shape))
        divisors = functools.reduce(np.multiply.outer, counts).astype(x.dtype)
        sums = self._bind_reduction(np.add, x, 0, out, scratch)
        return in_order(sums, call(np.divide, out, divisors, out))


@implements("LpPool")
class LpPool(Pool):
    p: float = 2.0

    def prepare(self) -> None:
        super().prepare()
        _check_order(self.p)

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_floats(x)
        return self.pooled(x)

    @in_float32
    def bind(self, x: Array, *, out: Array, scratch: Scratch) -> Step:
        powers = scratch.like(x)
        sums = self._bind_reduction(np.add, powers, 0, out, scratch)
        return _bind_norm(x, powers, sums, out, self.p)


class GlobalPool(Node):
    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_floats(x)
        if x.rank < 2:
            raise ShapeError("its input needs batch and channel axes")
        return x.with_shape((*x.shape[:2], *[1] * (x.rank - 2)))


@implements("GlobalMaxPool")
class GlobalMaxPool(GlobalPool):
    @in_float32
    def bind(self, x: Array, *, out: Array) -> Step:
        return _bind_planes(np.maximum, x, out, -np.inf)


@implements("GlobalAveragePool")
class GlobalAveragePool(GlobalPool):
    @in_float32
    def bind(self, x: Array, *, out: Array) -> Step:
        sums = _bind_planes(np.add, x, out, 0)
        return in_order(sums, call(np.divide, out, x.size // out.size, out))


@implements("GlobalLpPool")
class GlobalLpPool(GlobalPool):
    p: float = 2.0

    def prepare(self) -> None:
        _check_order(self.p)

    @in_float32
    def bind(self, x: Array, *, out: Array, scratch: Scratch) -> Step:
        powers = scratch.like(x)
        return _bind_norm(x, powers, _bind_planes(np.add, powers, out, 0), out, self.p)


def _lowest(dtype: DType) -> float:
    return -np.inf if is_float(dtype) else np.iinfo(dtype).min


def _check_order(p: float) -> None:
    if not p > 0:
        raise ModelError(f"p must be positive, not {p:g}")


def _bind_planes(combine: np.ufunc, x: Array, out: Array, initial: float) -> Step:
    planes = x.reshape(out.size, x.size // out.size)
    return call(combine.reduce, planes, 1, None, out.reshape(-1), initial=initial)


def _bind_norm(x: Array, powers: Array, sums: Step, out: Array, p: float) -> Step:
    raised = in_order(call(np.absolute, x, powers), call(np.power, powers, p, powers))
    return in_order(raised, sums, call(np.power, out, 1 / p, out))
