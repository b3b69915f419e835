"""Every input is seen as a volume of slices, rows and columns, with its channels last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dataflow.native.codegen.parameters import Int, Record
from dataflow.native.codegen.target import host
from nodes.support.windows import Slide
from tensor_map.dtypes import Array, DType
from tensor_map.sizes.dimensions import ceiling_divide, minimum

STILL = Slide.pointwise(1)


class Sliding(Record):
    """A `Slide`, as a kernel's argument."""

    size: Int
    taps: Int
    stride: Int
    dilation: Int
    before: Int
    after: Int
    outputs: Int

    @staticmethod
    def of(slide: Slide) -> Sliding:
        return Sliding(**slide._asdict())


class Volume(NamedTuple):
    """`varies` says of each axis whether its size can. Only one that cannot may shape a table."""

    slices: Slide
    rows: Slide
    columns: Slide
    varies: tuple[bool, ...]

    @staticmethod
    def of(slides: Sequence[Slide], varies: Sequence[bool]) -> Volume:
        """The axes that are missing come first, so a signal is one row."""
        slices, rows, columns = (STILL, STILL, *slides)[-3:]
        return Volume(slices, rows, columns, (False, False, *varies)[-3:])

    @property
    def slides(self) -> tuple[Slide, Slide, Slide]:
        return self.slices, self.rows, self.columns

    @property
    def taps(self) -> tuple[int, ...]:
        return tuple(slide.taps for slide in self.slides)

    def is_still(self, axis: int) -> bool:
        """Whether the axis might as well not be there."""
        slide = self.slides[axis]
        return not self.varies[axis] and (slide.size, slide.taps, slide.outputs, slide.before) == (
            (1, 1, 1, 0)
        )

    def turned(self) -> Volume:
        """With rows and columns swapped, which moves no element if either is still."""
        slices, rows, columns = self.varies
        return Volume(self.slices, self.columns, self.rows, (slices, columns, rows))


def lanes_for(channels: int, dtype: DType) -> int:
    """The widest vector that the channels fill."""
    return 1 << int(minimum(channels, host().lanes(dtype))).bit_length() - 1


def overlapping_runs(count: int, width: int) -> list[int]:
    """Where runs of one width start. The last overlaps the one before, so none needs a mask."""
    return [min(start, count - width) for start in range(0, count, width)]


class Phase(NamedTuple):
    """Output `window * stride + number` meets each tap at that shift from the window's start."""

    number: int
    taps: Array
    shifts: Array


def phases_of(slide: Slide) -> tuple[Slide, list[Phase]]:
    """A transposed convolution along one axis, as windows that slide over its input."""
    behind, numbers = np.divmod(
        np.arange(slide.taps) * slide.dilation - int(slide.before), slide.stride
    )
    most = int(behind.max())
    phases = []
    for number in range(slide.stride):
        taps = np.flatnonzero(numbers == number)[::-1]
        phases.append(Phase(number, taps, most - behind[taps]))
    windows = ceiling_divide(slide.size, slide.stride)
    return Slide(slide.outputs, most - int(behind.min()) + 1, 1, 1, most, 0, windows), phases
