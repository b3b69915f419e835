"""DFT and STFT. A DFT is an STFT of one frame a signal, and each lane of a vector takes a frame.

Tables say where each part of a frame goes and where each part of its spectrum comes from. So one
forward complex transform serves every form:

| Form | How |
|---|---|
| inverse | Real and imaginary parts change places, on the way in and on the way out |
| real to one side | Two samples count as one complex number, and `_untangle` follows |
| one side to real | Bins that stand for two count twice, and only the real parts are kept |
"""

from __future__ import annotations

import math
from typing import Annotated, NamedTuple, cast

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.parameters import Float, In, Int, InTensor, OutTensor, Record
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_constant, require_dtype
from dataflow.native.jit.calls import Call, Shaped
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.linalg.fourier import (
    ComplexArray,
    butterflies,
    chirp_steps,
    digit_reversed,
    radices_of,
    roots_of_unity,
)
from dataflow.native.kernels.shapes import grouped, shaped
from dataflow.native.kernels.tensor.transposition import transposed
from nodes.linalg.spectra import DFT, STFT
from nodes.support.axes import one_size
from tensor_map.dtypes import FLOAT64, INT64, Array, DType
from tensor_map.memory.entries import Entry

_LEAST_LANES, _MOST_LANES = 4, 8
_LONGEST = 1 << 15  # a vector of longer frames leaves the caches, and NumPy is then as fast
_WORK_PER_SAMPLE = 64
# Parts before a buffer's first: two hold zero, and the others take what nothing reads.
_ZERO, _UNREAD, _PARTS_BEFORE = -1, -3, 4


class FourierTables(Record):
    """`targets` and `sources` count a buffer's parts, and have a vector to spare at their ends."""

    targets: Annotated[In, INT64]
    sources: Annotated[In, INT64]
    roots: Annotated[In, FLOAT64]
    frame_roots: Annotated[In, FLOAT64]  # for `_untangle`
    chirp_picks: Annotated[In, INT64]
    chirp_factors: Annotated[In, FLOAT64]
    scale: Annotated[Float, FLOAT64]


class FourierMethod(NamedTuple):
    length: int  # of the complex transform
    radices: tuple[int, ...]  # their product is greater than that if it goes by `chirp_steps`
    is_paired: bool
    has_gaps: bool  # whether a frame leaves some parts of the transform's input at zero


@kernel
def transform_frames(
    k: Builder,
    signals: InTensor,
    window: InTensor,
    hop: Int,
    tables: FourierTables,
    buffers: Annotated[OutTensor, FLOAT64],
    out: OutTensor,
    *,
    dtype: DType,
    method: FourierMethod,
) -> None:
    """From signals[signal, sample, part] to out[signal, frame, parts of all bins]."""
    lanes = min(max(k.target.lanes(FLOAT64), _LEAST_LANES), _MOST_LANES)
    parts, frames, padded = signals.fixed[2] or 1, out.shape[1], math.prod(method.radices)
    zero, is_chirped = k.constant(0, FLOAT64, lanes), padded != method.length
    first_buffer, last_buffer = (
        ComplexArray(buffers.pointer(k.seat, which) + _PARTS_BEFORE * lanes, lanes)
        for which in (0, int(is_chirped))
    )
    for buffer in (first_buffer, last_buffer):
        buffer.part(_ZERO).store(zero)
        buffer.part(_ZERO - 1).store(zero)

    def read(places: list[tuple[Value, Value]]) -> None:
        with k.loop(2 * method.length if method.has_gaps else 0) as part:
            first_buffer.part(part).store(zero)
        for samples in k.chunks(window.shape[0], lanes // parts):
            weights = window[samples].astype(FLOAT64).spread(lanes)
            rows = [signals[signal, samples + frame * hop, :] for signal, frame in places]
            for offset, vector in enumerate(
                transposed([r.astype(FLOAT64) * weights for r in rows])
            ):
                first_buffer.part(tables.targets[samples.start * parts + offset]).store(vector)

    def transform() -> None:
        source, target = first_buffer, last_buffer
        for step in range(3) if is_chirped else ():
            if step:
                k.call(butterflies, signals=source.start, **passes)
            with k.loop(padded) as index:
                factor = ComplexArray(tables.chirp_factors)[step * padded + index]
                target[index] = source[tables.chirp_picks[step * padded + index]] * factor
            source, target = target, source
        if not is_chirped:
            k.call(butterflies, signals=source.start, **passes)

    def write(places: list[tuple[Value, Value]]) -> None:
        # The first bin is the sum of a frame. Adding NaN if that is not finite does what the NumPy
        # step does, and adding zero turns -0 into 0, so that the phase of silence is not pi.
        whole = last_buffer.part(0).load(lanes) + last_buffer.part(1).load(lanes)
        zero_or_nan = whole - whole
        for some in k.chunks(out.shape[2], lanes):
            sources = [last_buffer.part(tables.sources[some.start + n]) for n in range(lanes)]
            scaled = [multiply_add(one.load(lanes), tables.scale, zero_or_nan) for one in sources]
            rows = transposed([vector.astype(dtype) for vector in scaled])
            for (signal, frame), row in zip(places, rows, strict=True):
                out[signal, frame, some] = row

    passes = {"roots": tables.roots, "radices": method.radices, "lanes": lanes}
    first, stop = k.share(out.shape[0] * frames, lanes)
    with k.loop(first, stop, lanes) as start:
        numbers = [(start + lane).at_most(stop - 1) for lane in range(lanes)]  # the last repeats
        places = [(number // frames, number % frames) for number in numbers]
        read(places)
        transform()
        if method.is_paired:
            _untangle(k, last_buffer, ComplexArray(tables.frame_roots), method.length)
        write(places)


def _untangle(k: Builder, z: ComplexArray, roots: ComplexArray, half: int) -> None:
    """From the spectrum of `even + i * odd` samples to twice the bins 0 to `half` of them all."""
    z[half] = z[0]
    with k.loop(half // 2 + 1) as low:
        own, opposite = z[low], z[half - low].conjugate()
        even, odd = own + opposite, (own - opposite).over_i() * roots[low]
        z[low], z[half - low] = even + odd, (even - odd).conjugate()


def _frames_call(
    context: LoweringContext,
    signals: Shaped,
    window: Entry | Array,
    hop: int,
    out: Shaped,
    length: int,
    onesided: bool,
    inverse: bool = False,
) -> Call:
    """A frame has as many samples as `window`, and then zeros up to `length`."""
    if length > _LONGEST:
        decline(f"its kernel takes up to {_LONGEST} samples", "NumPy is as fast for more.")
    is_real, to_real = signals.shape[2] == 1, onesided and inverse
    is_paired = onesided and not inverse and length % 2 == 0
    count = length // 2 if is_paired else length
    radices, places = radices_of(count), np.arange(count)
    chirp_picks, chirp_factors = np.zeros(1, INT64), np.zeros(1, complex)
    if radices is None:
        radices = next(filter(None, map(radices_of, range(2 * count - 1, 4 * count))))
        chirp_picks, chirp_factors = chirp_steps(count, math.prod(radices))
    else:
        places = digit_reversed(radices)
    order = [1, 0] if inverse else [0, 1]
    targets = np.add.outer(2 * places, order[:1] if is_real and not is_paired else order)
    sources = np.add.outer(2 * np.arange(length), order[:1] if to_real else order)
    bins = length // 2 + 1 if onesided and not inverse else length
    real_bins = [0] if length % 2 else [0, length // 2]
    if to_real:
        targets[real_bins, 1:] = _UNREAD
    elif is_real:
        sources[real_bins, 1] = _ZERO
    given, padded = int(window.size * signals.shape[2]), math.prod(radices)
    tables = FourierTables(
        targets=np.append(targets.ravel()[:given], [_UNREAD] * _MOST_LANES),
        sources=np.append(sources[:bins], [_ZERO] * _MOST_LANES),
        roots=roots_of_unity(padded).view(FLOAT64),
        frame_roots=roots_of_unity(length)[: count // 2 + 1].view(FLOAT64),
        chirp_picks=chirp_picks,
        chirp_factors=chirp_factors.view(FLOAT64),
        scale=1 / length if inverse else 0.5 if is_paired else 1.0,
    )
    room = (_PARTS_BEFORE + 2 * (padded + 1)) * _MOST_LANES
    return transform_frames(
        signals=signals._replace(fixed=(None, None, 1 if is_real else 2)),
        window=window,
        hop=hop,
        tables=tables,
        buffers=context.scratch((context.threads, 1 if padded == count else 2, room), FLOAT64),
        out=out,
        dtype=window.dtype,
        method=FourierMethod(count, radices, is_paired, to_real or given < 2 * count),
        work=_WORK_PER_SAMPLE * padded * out.shape[0] * out.shape[1],
    )


def _fixed_size(x: Entry, axis: int) -> int:
    """The tables are made for one length, and a plan for each would cost more than NumPy does."""
    if x.varies[axis]:
        decline("its length follows the input's shape", "Export that axis with a fixed size.")
    return int(x.shape[axis])


def _fixed_length(length: Entry) -> int:
    require_constant("the length", length)
    return int(one_size(length.tensor, "the length"))


@lowers(STFT)
def lower_stft(
    node: STFT,
    context: LoweringContext,
    signal: Entry,
    hop: Entry,
    window: Entry | None = None,
    length: Entry | None = None,
) -> Lowered:
    require_dtype(signal, FLOATS)
    require_dtype(window, [signal.dtype])
    if window is not None and (length is None or length.value is None):
        size = _fixed_size(window, 0)
    else:
        size = _fixed_size(signal, 1) if length is None else _fixed_length(length)
    weights = np.ones(size, signal.dtype) if window is None else window
    step, out = cast("int", one_size(hop.tensor, "frame_step")), grouped(context.out, 1, 2)
    return _frames_call(context, grouped(signal, 1, 2), weights, step, out, size, node.onesided)


@lowers(DFT)
def lower_dft(
    node: DFT,
    context: LoweringContext,
    x: Entry,
    length: Entry | None = None,
    axis: Entry | None = None,
) -> Lowered:
    require_dtype(x, FLOATS)
    require_constant("the axis", axis)
    along = node.signal_axis(x.rank, None if axis is None else axis.value)
    if along != x.rank - 2:
        decline("its kernel transforms only along the last axis before the parts")
    given, to_real = _fixed_size(x, along), node.onesided and node.inverse
    size = _fixed_length(length) if length else 2 * (given - 1) if to_real else given
    weights = np.ones(min(given, size // 2 + 1 if to_real else size), x.dtype)
    if to_real:
        weights[1 : (size + 1) // 2] = 2
    signals, out = grouped(x, -2, -1), context.out
    spectra = shaped(out, signals.shape[0], 1, math.prod(out.shape[-2:]))
    return _frames_call(context, signals, weights, 0, spectra, size, node.onesided, node.inverse)
