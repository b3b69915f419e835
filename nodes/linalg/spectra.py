"""Fourier transforms and the mel scale. A complex number is a last axis of size 2."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nodes.elementwise.arithmetic import require_floats
from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import (
    normalize_axis,
    one_size,
    require_least_rank,
    require_one_element,
    require_rank,
)
from nodes.support.steps import assign, in_float32
from tensor_map.dtypes import FLOAT64, Array, dtype_from_code
from tensor_map.errors import ExecutionError, ShapeError
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import Size, is_number, size_from_data
from tensor_map.sizes.specs import TensorSpec


def _check_signal(signal: TensorSpec, must_be_real: bool) -> None:
    require_floats(signal)
    parts = signal.shape[-1]
    if is_number(parts) and parts not in (1, 2):
        raise ShapeError("the last axis must have size 1 (real) or 2 (complex)")
    if must_be_real and parts == 2:
        raise ShapeError("a one-sided transform needs a real signal")


def _positive(size: Size, what: str) -> Size:
    if is_number(size) and size <= 0:
        raise ShapeError(f"{what} is {size}; it must be positive")
    return size


def _joined(parts: Array) -> Array:
    return (parts if parts.shape[-1] == 1 else parts.view(f"c{2 * parts.itemsize}"))[..., 0]


def _write_parts(numbers: Array, samples: Array, axis: int, out: Array) -> None:
    """Which bins an infinite sample makes infinite, and which NaN, would depend on the method."""
    if not np.isfinite(numbers).all():
        has_spread, is_cause = (
            ~np.isfinite(x).all(axis, keepdims=True) for x in (numbers, samples)
        )
        numbers = np.where(has_spread & is_cause, complex(np.nan, np.nan), numbers)
    out[..., 0] = numbers.real
    if out.shape[-1] == 2:
        out[..., 1] = numbers.imag


@implements("DFT")
class DFT(Node):
    axis: int | None = None  # an input from opset 20 on
    inverse: bool = False
    onesided: bool = False

    def signal_axis(self, rank: int, given: Array | None) -> int:
        default = 1 if self.opset < 20 else -2
        axis = (
            int(given.item()) if given is not None else default if self.axis is None else self.axis
        )
        if normalize_axis(axis, rank) == rank - 1:
            raise ShapeError("the last axis holds real and imaginary parts, and is no signal")
        return axis % rank

    def determine_output_shape(
        self, x: TensorSpec, length: TensorSpec | None = None, axis: TensorSpec | None = None
    ) -> TensorSpec:
        require_least_rank(x, "the input", 2)
        require_one_element(axis, "the axis")
        _check_signal(x, must_be_real=self.onesided and not self.inverse)
        to_real, shape = self.onesided and self.inverse, list(x.shape[:-1])
        if axis is None or axis.value is not None:
            along = self.signal_axis(x.rank, None if axis is None else axis.value)
            size = 2 * (shape[along] - 1) if to_real else shape[along]
            size = _positive(
                size if length is None else one_size(length, "dft_length"), "the length"
            )
            shape[along] = size // 2 + 1 if self.onesided and not self.inverse else size
        elif self.onesided or length is not None:
            shape = [size_from_data() for _ in shape]
        return x.with_shape((*shape, 1 if to_real else 2))

    @in_float32
    def bind(
        self, x: Array, length: Array | None = None, axis: Array | None = None, *, out: Array
    ) -> Step:
        forward, inverse = (
            (np.fft.rfft, np.fft.irfft) if self.onesided else (np.fft.fft, np.fft.ifft)
        )
        transform = inverse if self.inverse else forward

        def step() -> None:
            size = None if length is None else int(length.item())
            samples, along = _joined(x), self.signal_axis(x.ndim, axis)
            _write_parts(transform(samples, size, along), samples, along, out)

        return step


@implements("STFT")
class STFT(Node):
    onesided: bool = True

    def determine_output_shape(
        self,
        signal: TensorSpec,
        hop: TensorSpec,
        window: TensorSpec | None = None,
        length: TensorSpec | None = None,
    ) -> TensorSpec:
        require_rank(signal, "the signal", 2, 3)  # PyTorch exports a real one without its last axis
        _check_signal(signal.with_shape((*signal.shape, 1)[:3]), must_be_real=self.onesided)
        batch, samples = signal.shape[:2]
        size = samples if length is None else one_size(length, "frame_length")
        if window is not None:
            require_rank(window, "the window", 1)
            if length is not None:
                same_size(size, window.shape[0], "frame_length and the window's length")
            size = window.shape[0]
        rest = samples - _positive(size, "the frame length")
        if is_number(rest) and rest < 0:
            raise ShapeError(f"a frame of {size} is longer than the signal")
        frames = rest // _positive(one_size(hop, "frame_step"), "frame_step") + 1
        if hop.elements is None or (length is not None and length.elements is None):
            frames = size_from_data()
        return signal.with_shape((batch, frames, size // 2 + 1 if self.onesided else size, 2))

    @in_float32
    def bind(
        self,
        signal: Array,
        hop: Array,
        window: Array | None = None,
        length: Array | None = None,
        *,
        out: Array,
    ) -> Step:
        size = signal.shape[1] if window is None else len(window)
        size = size if length is None else int(length.item())
        transform = np.fft.rfft if self.onesided else np.fft.fft

        def step() -> None:
            samples = _joined(np.atleast_3d(signal))
            frames = sliding_window_view(samples, size, 1)[:, :: int(hop.item())]
            # Rounded products can cancel to a bin of exactly zero, whose phase is 0/0 to a vocoder.
            weights = np.ones(size) if window is None else window.astype(FLOAT64)
            weighted = frames * weights
            _write_parts(transform(weighted), weighted, -1, out)

        return step


@implements("MelWeightMatrix")
class MelWeightMatrix(Node):
    output_datatype: int = 1

    def determine_output_shape(
        self,
        bands: TensorSpec,
        length: TensorSpec,
        rate: TensorSpec,
        lowest: TensorSpec,
        highest: TensorSpec,
    ) -> TensorSpec:
        for spec in (rate, lowest, highest):
            require_one_element(spec, "each input")
        bins = _positive(one_size(length, "dft_length"), "dft_length") // 2 + 1
        shape = (bins, one_size(bands, "num_mel_bins"))
        return TensorSpec(dtype_from_code(self.output_datatype), shape)

    def bind(self, *inputs: Array, out: Array) -> Step:
        return assign(out, lambda: _mel_triangles(*(float(one.item()) for one in inputs)))


def _mel_triangles(
    bands: float, length: float, rate: float, lowest: float, highest: float
) -> Array:
    """Each band rises from one corner to the next and falls to the third, in whole bins."""
    bins = np.arange(length // 2 + 1)[:, None]
    for edge in (lowest, highest):
        if not (rate > 0 and 0 <= (length + 1) * edge / rate < len(bins)):
            raise ExecutionError(f"{edge:g} Hz is outside the spectrum at a rate of {rate:g}")
    low, high = 2595 * np.log10(1 + np.array([lowest, highest]) / 700)
    mels = np.linspace(low, high, int(bands) + 2, endpoint=False)
    corners = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    rising = 1 - (peak - bins) / np.maximum(peak - left, 1)
    falling = 1 - (bins - peak) / np.maximum(right - peak, 1)
    weights: Array = np.minimum(rising, falling).clip(0)
    return weights
