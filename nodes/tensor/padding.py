"""Pad."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import (
    normalize_axes,
    require_an_axis,
    require_integers,
    require_one_element,
)
from nodes.support.steps import copy, in_order, known, zero_of
from tensor_map.dtypes import Array, DType
from tensor_map.errors import ShapeError
from tensor_map.sizes.dimensions import Size, is_number, minimum
from tensor_map.sizes.specs import Spec, TensorSpec, sized_by_data


class Run(NamedTuple):
    """Indices on one axis. With a step of zero, one index stands for `length` of them."""

    start: int
    length: int
    step: int = 1

    @property
    def as_slice(self) -> slice:
        stop = self.start + (self.length * self.step or 1)
        return slice(self.start, stop if stop >= 0 else None, self.step or 1)


Box = tuple[Run, ...]


class Move(NamedTuple):
    """A copy into a box of the output: from the input, the padding value or the output itself."""

    origin: Literal["input", "value", "output"]
    source: Box
    target: Box


@implements("Pad")
class Pad(Node):
    """Negative pads crop first; the modes then see only what is left."""

    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant"
    pads: tuple[int, ...] | None = None  # an input from opset 11 on, as is `value`
    paddings: tuple[int, ...] | None = None  # its name at opset 1
    value: float | None = None

    def widths(
        self, rank: int, pads: TensorSpec | None = None, axes: TensorSpec | None = None
    ) -> list[tuple[Any, Any]] | None:
        """What is added before and after each axis; None where that is not known."""
        given: tuple[Size, ...] | None = self.paddings if self.pads is None else self.pads
        if pads is not None:
            require_integers(pads, "the pads")
            given = () if pads.size == 0 else pads.sizes()
        elif given is None:
            raise ShapeError("it is given no pads")
        chosen = range(rank) if axes is None else () if axes.size == 0 else axes.integers()
        if given is None or chosen is None:
            return None
        if len(given) != 2 * len(chosen):
            raise ShapeError(f"{len(given)} pads are given for {len(chosen)} axes")
        widths: list[tuple[Any, Any]] = [(0, 0)] * rank
        for position, axis in enumerate(normalize_axes(chosen, rank)):
            widths[axis] = given[position], given[position + len(chosen)]
        return widths

    def determine_output_shape(
        self,
        x: TensorSpec,
        pads: TensorSpec | None = None,
        value: TensorSpec | None = None,
        axes: TensorSpec | None = None,
    ) -> Spec:
        if self.mode == "constant" and value is not None and value.size != 0:
            require_one_element(value, "the constant value")
        widths = self.widths(x.rank, pads, axes)
        if widths is None:
            require_an_axis(x, pads, axes)
            return sized_by_data(x.dtype, x.rank)
        shape = [size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)]
        if self.mode != "constant" and 0 not in shape:
            for axis, (size, pair) in enumerate(zip(x.shape, widths, strict=True)):
                kept = size + sum(minimum(width, 0) for width in pair)
                if is_number(shape[axis]) and is_number(kept) and kept <= 0:
                    raise ShapeError(f"mode {self.mode!r} has nothing to repeat on axis {axis}")
        return x.with_shape(shape)

    def default_value(self, dtype: DType) -> Array:
        return zero_of(dtype) if self.value is None else np.array(self.value).astype(dtype)

    def moves(self, shape: tuple[int, ...], widths: list[tuple[int, int]]) -> Iterator[Move]:
        """The copies that fill the output, in order: the middle, then the borders of each axis."""
        source, middle, whole = [], [], []
        for size, (before, after) in zip(shape, widths, strict=True):
            kept = size + min(before, 0) + min(after, 0)
            source.append(Run(max(-before, 0), kept))
            middle.append(Run(max(before, 0), kept))
            whole.append(Run(0, size + before + after))
        if any(run.length <= 0 for run in middle):
            yield Move("value", (), tuple(whole))
            return
        yield Move("input", tuple(source), tuple(middle))
        for axis in reversed(range(len(shape))):
            first, kept, _ = middle[axis]
            outer, inner = middle[:axis], whole[axis + 1 :]
            for read, written in self._borders(first, first + kept, whole[axis].length):
                target = (*outer, written, *inner)
                if self.mode == "constant":
                    yield Move("value", (), target)
                else:
                    yield Move("output", (*outer, read, *inner), target)

    def _borders(self, first: int, stop: int, size: int) -> Iterator[tuple[Run, Run]]:
        """Runs to read and to write, which grow the filled span until it covers the axis."""
        kept = stop - first
        period = kept - 1 if self.mode == "reflect" else kept
        while first > 0 or stop < size:
            if self.mode in ("constant", "edge") or kept == 1:
                reach, step, left, right = size, 0, first, stop - 1
            elif self.mode == "wrap":
                reach, step = (stop - first) // period * period, 1
                left, right = first - min(reach, first) + reach, stop - reach
            else:  # an end that is still growing lies on a mirror, since it grows by whole periods
                reach, step = stop - first - 1, -1
                reach -= reach % period
                left, right = first + min(reach, first), stop - 2
            before, after = min(reach, first), min(reach, size - stop)
            if before:
                yield Run(left, before, step), Run(first - before, before)
            if after:
                yield Run(right, after, step), Run(stop, after)
            first, stop = first - before, stop + after

    def bind(
        self,
        x: Array,
        pads: Array | None = None,
        value: Array | None = None,
        axes: Array | None = None,
        *,
        out: Array,
    ) -> Step:
        value = self.default_value(x.dtype) if value is None or value.size != 1 else value
        origins = {"input": x, "value": value.reshape(()), "output": out}
        moves = self.moves(x.shape, self.widths(x.ndim, known(pads), known(axes)) or [])
        return in_order(
            *(copy(_part(origins[one.origin], one.source), _part(out, one.target)) for one in moves)
        )


def _part(array: Array, box: Box) -> Array:
    return array[tuple(run.as_slice for run in box)] if box else array
