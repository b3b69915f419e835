"""Conv and pooling in one or two spatial axes. Conv needs constant weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dataflow.native.calls import Argument, Call
from dataflow.native.formulas import Term, work_of
from dataflow.native.kernels.elementwise import (
    Operand,
    elementwise,
    elementwise_call,
    runs_along_last_axis,
)
from dataflow.native.kernels.reductions import reduction_call
from dataflow.native.kernels.transposition import transpose_matrices
from dataflow.native.kernels.windows.bands import MOST_OPERANDS, Block, Sweep, sweep_bands
from dataflow.native.kernels.windows.geometry import Bands, image_of, plan_bands, useful_taps
from dataflow.native.kernels.windows.tiles import (
    Mode,
    Tile,
    cover,
    lanes_for,
    pack,
    tiles,
    vector_starts,
)
from dataflow.native.site import FLOATS, Epilogue, Lowered, Site, lowers
from dataflow.native.strides import merge_axes, strides_of
from nodes.channels_last import ChannelsLast, channels_first, channels_last
from nodes.convolution import Conv
from nodes.pooling import AveragePool, GlobalAveragePool, GlobalMaxPool, MaxPool, Pool
from nodes.windows import Slide
from tensor_map.derived import derived
from tensor_map.dtypes import INT64, Array
from tensor_map.entries import Entry
from tensor_map.specs import TensorSpec

_DEEP = 16  # channels, from which a transposed copy is read faster than as many planes


class Window(NamedTuple):
    """What a node computes from each window."""

    mode: Mode
    slides: Sequence[Slide]
    groups: int = 1  # of a dense convolution
    weights: Array | None = None
    bias: Entry | None = None


@lowers(Conv, MaxPool, AveragePool)
def lower_planar(node: Conv | Pool, site: Site, x: Entry, *others: Entry | None) -> Lowered:
    window = _window_of(node, x, x.shape, *others)
    if window is None or site.outputs[0] is None or any(site.outputs[1:]):
        return None
    out, transposed = site.out, transpose_matrices(x.dtype)
    images, filters, pixels = *out.shape[:2], math.prod(out.shape[2:])
    shape = channels_last(out.shape)
    is_same = filters == 1 or pixels == 1
    last = out.view(TensorSpec(x.dtype, shape)) if is_same else site.scratch(shape, x.dtype)
    if isinstance(out.general, TensorSpec):
        last.general = out.general.with_shape(channels_last(out.general.shape))
    calls = _calls(node, window, site, x, True, last, Epilogue())
    if calls is not None and not is_same:
        calls.append(transposed(last, out, images, pixels, filters, work=4 * out.size))
    return calls


@lowers(ChannelsLast)
def lower_channels_last(node: ChannelsLast, site: Site, x: Entry, *others: Entry | None) -> Lowered:
    shape = x.shape if node.reads_planes else channels_first(x.shape)
    window = _window_of(node.planar, x, shape, *others)
    if window is None:
        return None
    return _calls(node.planar, window, site, x, node.reads_planes, site.out, site.take_epilogue())


@lowers(GlobalAveragePool, GlobalMaxPool)
def lower_global(node: GlobalAveragePool | GlobalMaxPool, site: Site, x: Entry) -> Lowered:
    if x.dtype not in FLOATS:
        return None
    op_type = "ReduceMax" if isinstance(node, GlobalMaxPool) else "ReduceMean"
    return reduction_call(op_type, x, range(2, x.rank), site.out)


def _window_of(
    node: Conv | Pool,
    x: Entry,
    shape: Sequence[int],
    weights: Entry | None = None,
    bias: Entry | None = None,
) -> Window | None:
    if x.dtype not in FLOATS or x.rank > 4 or not x.size:
        return None
    if isinstance(node, Pool):
        mode = Mode.MAXIMUM if isinstance(node, MaxPool) else Mode.SUM
        return Window(mode, node.slides(shape[2:], node.kernel_shape))
    if weights is None or weights.value is None:
        return None
    slides = node.slides(shape[2:], weights.shape[2:])
    if node.group == shape[1] == weights.shape[0] > 1:
        return Window(Mode.DEPTHWISE, slides, 1, weights.value, bias)
    return Window(Mode.DENSE, slides, node.group, weights.value, bias)


def _calls(
    node: Conv | Pool,
    window: Window,
    site: Site,
    x: Entry,
    is_planar: bool,
    out: Entry,
    epilogue: Epilogue,
) -> list[Call] | None:
    """`out` has its channels last."""
    dtype, mode, calls = x.dtype, window.mode, []
    images, channels, filters = x.shape[0], x.shape[1 if is_planar else -1], out.shape[-1]
    pixels = x.size // (images * channels)
    if is_planar and channels > 1 and (mode is not Mode.DENSE or min(channels, filters) >= _DEEP):
        is_planar, transposed = False, transpose_matrices(dtype)
        if pixels > 1:
            planes, x = x, site.scratch(channels_last(x.shape), dtype)
            calls.append(transposed(planes, x, images, channels, pixels, work=4 * x.size))

    image = image_of(window.slides, channels, is_planar)
    lanes = lanes_for(filters // window.groups, dtype)
    chosen = _choose_tiles(window, out, lanes)
    depth = channels // window.groups if mode is Mode.DENSE else 1
    bands = plan_bands(image, depth, filters, chosen[0][1].pixels)
    if bands is None:
        return None
    blocks = _blocks(window, bands, chosen, out, lanes, depth)

    afterwards = [epilogue]
    if isinstance(node, AveragePool):
        counts = functools.reduce(np.multiply.outer, map(node.counted_taps, window.slides))
        divisors = Entry(TensorSpec.of(counts.astype(dtype)[..., None]))
        afterwards.insert(0, Epilogue((Term("Div", (0, 1)),), [divisors]))
    inside = _epilogue_arguments(afterwards[0], out)
    work = out.size * (len(bands.terms) * (1 if mode is Mode.DENSE else 4))
    work += out.size * work_of(afterwards.pop(0).formula) if inside else 0

    sweep = Sweep(
        images=images,
        rows=image.rows.outputs,
        columns=image.columns.outputs,
        channels=filters,
        band_rows=bands.rows,
        image_size=pixels * channels,
        row_step=image.rows.stride,
        line=image.line,
        depth=len(bands.terms),
        blocks=len(blocks),
    )
    scratch = (
        site.scratch((site.threads, bands.padding.size), dtype) if bands.padding.size else None
    )
    places = (x, _packed(window, lanes), window.bias, out, scratch)
    tables = (bands.starts, bands.terms, blocks)
    arguments = (*places, *tables, mode.neutral, *sweep, *bands.padding, *(inside or (0, 0, 0)))
    calls.append(sweep_bands(dtype)(*arguments, work=work))
    rest = [one for one in afterwards if one.formula]
    return calls + [elementwise_call(one.formula, [out, *one.inputs], out) for one in rest]


def _choose_tiles(window: Window, out: Entry, lanes: int) -> list[tuple[int, Tile]]:
    """Only short signals and fixed sizes get the tiles for few pixels: each is a kernel more."""
    vectors = -(-out.shape[-1] // window.groups // lanes)
    varies = any(out.varies[1:-1])
    if window.mode is not Mode.DENSE or (varies and out.rank > 3):
        return cover(vectors, math.inf)
    for pixels in (2, 4, math.inf) if varies else ():
        for tile in {tile for _, tile in cover(vectors, pixels)}:
            tiles(window.mode, out.dtype, lanes, tile)
    return cover(vectors, math.prod(out.shape[1:-1]))


def _blocks(
    window: Window,
    bands: Bands,
    chosen: Sequence[tuple[int, Tile]],
    out: Entry,
    lanes: int,
    depth: int,
) -> Array:
    filters = out.shape[-1] // window.groups
    starts, panel = vector_starts(filters, lanes), len(bands.terms) * lanes
    first_group = [
        Block(
            kernel=tiles(window.mode, out.dtype, lanes, tile).address,
            x=0 if window.mode is Mode.DENSE else starts[first],
            weights=first * panel,
            channel=starts[first],
            last=starts[first + tile.vectors - 1] - starts[first],
        )
        for first, tile in chosen
    ]
    step = Block(0, depth * bands.channel_step, len(starts) * panel, filters, 0)
    moves = np.multiply.outer(np.arange(window.groups), step)
    return (moves[:, None] + np.array(first_group, INT64)).reshape(-1, len(step))


def _packed(window: Window, lanes: int) -> Array | None:
    weights = window.weights
    if weights is None:
        return None
    taps = tuple(map(useful_taps, window.slides))

    def make() -> Array:
        useful = weights[(..., *(slice(one.start, one.stop) for one in taps))]
        filters = np.moveaxis(useful, 1, -1)
        return pack(filters.reshape(window.groups, len(weights) // window.groups, -1), lanes)

    return derived(weights, ("filters", window.groups, lanes, taps), make)


def _epilogue_arguments(epilogue: Epilogue, out: Entry) -> list[Argument] | None:
    """What `sweep_bands` needs to apply it to each band, if strides can say how its inputs lie."""
    formula, inputs = epilogue
    if not formula:
        return None
    operands = [Operand(one.dtype, runs_along_last_axis(one, out)) for one in (out, *inputs)]
    loop = elementwise(formula, tuple(operands), out.dtype)
    words: list[Argument] = []
    is_flat, fits, channels = True, len(inputs) <= MOST_OPERANDS, out.shape[-1]
    for entry, (dtype, runs) in zip(inputs, operands[1:], strict=True):
        image_step, *strides, channel_step = strides_of(entry.shape, out.rank)
        axes = merge_axes(out.shape[1:-1], strides)
        pixel_step = axes[0].strides[0] if axes else runs * channels
        fits &= len(axes) <= 1 and (channel_step == runs or channels == 1)
        is_flat &= pixel_step == runs * channels
        words += (entry, image_step * dtype.itemsize, pixel_step * dtype.itemsize, pixel_step)
    return [loop.address, int(is_flat), len(inputs), *words] if fits else None
