"""Where the outputs of a Resize fall along one axis of its input, and the tables for that."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nodes.node import Step
from nodes.support.steps import call
from tensor_map.dtypes import FLOAT64, Array, DType
from tensor_map.memory.scratch import Scratch


class Sampling(NamedTuple):
    """Output `i` lies at `(i + shift) * multiplier / divisor + offset`, computed in `real`.

    If it `is_scaled`, the divisor is multiplied by `scale`. Where sizes are given, there is one
    division of exact numbers, so a tie stays a tie.
    """

    axis: int
    length: int  # of the input
    size: int  # of the output
    twice_shift: int
    twice_offset: int
    multiplier: int
    divisor: int
    is_scaled: bool
    scale: float
    outputs: int  # with `scale`, these two are the ratio that was asked for
    inputs: int
    real: DType
    crop: tuple[float, float] | None  # if given, the outputs spread evenly between these fractions

    @property
    def ratio(self) -> float:
        """The outputs for each input."""
        return self.outputs * self.scale / self.inputs

    def points(self) -> Array:
        real, positions = self.real.type, np.arange(self.size, dtype=self.real)
        if self.crop is not None:
            start, end = map(real, self.crop)
            travelled = positions if self.size > 1 else positions + 0.5
            span = travelled * (end - start) * (self.length - 1) / max(self.size - 1, 1)
            points = start * (self.length - 1) + span
        else:
            steps = (positions + real(self.twice_shift / 2)) * real(self.multiplier)
            divisor = real(self.divisor) * real(self.scale if self.is_scaled else 1)
            points = steps / divisor + real(self.twice_offset / 2)
        return np.asarray(points, FLOAT64)


@dataclass(frozen=True)
class Resampling:
    """On `axis`, output `i` is the sum of `weights[tap, i] * input[indices[tap, i]]`."""

    axis: int
    indices: Array  # int64 [taps, output size], all in range
    weights: Array | None  # float64, shaped like `indices`; None for one tap that is copied
    outside: Array | None  # bool [output size]: where `extrapolation_value` stands instead

    def bind(self, source: Array, target: Array, scratch: Scratch) -> list[Step]:
        axis = self.axis
        if self.weights is None:
            return [call(source.take, self.indices[0], axis, target, "clip")]
        after = source.shape[axis + 1 :]
        taps = scratch((*source.shape[:axis], *self.indices.shape, *after), source.dtype)
        weights = self.weights.astype(source.dtype).reshape(*self.weights.shape, *[1] * len(after))
        return [
            call(source.take, self.indices, axis, taps, "clip"),
            call(np.multiply, taps, weights, taps),
            call(np.add.reduce, taps, axis, out=target),
        ]
