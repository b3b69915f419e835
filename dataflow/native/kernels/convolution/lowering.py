"""Conv, ConvTranspose and pooling in up to three spatial axes. Computed weights take two."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.expressions import as_formula
from dataflow.native.context import Epilogue, Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, decline_empty, require_constant, require_dtype
from dataflow.native.jit.calls import Call, Inside
from dataflow.native.kernels.convolution.bands import InputChannels
from dataflow.native.kernels.convolution.conv_transpose import folding_calls
from dataflow.native.kernels.convolution.depthwise import Combination, depthwise_call
from dataflow.native.kernels.convolution.direct import (
    Layer,
    PoolAfter,
    direct_call,
    transposed_call,
)
from dataflow.native.kernels.convolution.geometry import STILL, Volume
from dataflow.native.kernels.convolution.plane_calls import (
    planes_call,
    takes_planes,
    with_fixed_sizes,
)
from dataflow.native.kernels.convolution.winograd import winograd_call
from dataflow.native.kernels.fused.members import formula_after, lower_members
from dataflow.native.kernels.nn.pooling import has_few_channels, pooling_calls
from dataflow.native.kernels.reduction.reductions import reduction_call
from dataflow.native.kernels.tensor.transposition import transposition_call
from dataflow.native.kernels.tiling.epilogues import PlannedEpilogue, calls_apart, plan_epilogue
from nodes.fused.channels_last import ChannelsLast, channels_last, suits_channels_last
from nodes.fused.parts import ConvOfParts
from nodes.fused.planes import is_one_product
from nodes.fused.pooled import PooledConv
from nodes.nn.convolution import Conv
from nodes.nn.pooling import AveragePool, GlobalAveragePool, GlobalMaxPool, Pool
from nodes.registry import make
from nodes.support.windows import Slide
from nodes.vision.conv_transpose import ConvTranspose
from tensor_map.dtypes import Array
from tensor_map.memory.entries import Entry
from tensor_map.sizes.specs import TensorSpec

_DEEP = 16  # channels, from which a transposed copy is read faster than as many planes


@lowers(Conv)
def lower_planar(
    node: Conv | ConvTranspose,
    context: LoweringContext,
    x: Entry,
    weights: Entry,
    bias: Entry | None = None,
) -> Lowered:
    """By the definition alone, since only a pass may trade accuracy for speed."""
    if takes_planes(node, x, weights):
        return planes_call(node, context, x, weights, bias)
    _require_kernels(node, x, weights)
    if isinstance(node, Conv) and is_one_product(node, with_fixed_sizes(x), weights.shape):
        return _pointwise_calls(context, x, weights, bias)
    out = context.out
    last, is_same = _twin(context, out)
    calls = _calls(node, context, x, (weights, bias), last, PlannedEpilogue(), is_planar=True)
    if not is_same:
        images, filters, *sizes = out.shape
        calls.append(transposition_call(last, out, images, math.prod(sizes), filters))
    return calls


@lowers(ConvTranspose)
def lower_conv_transpose(
    node: ConvTranspose,
    context: LoweringContext,
    x: Entry,
    weights: Entry,
    bias: Entry | None = None,
) -> Lowered:
    if weights.value is None or suits_channels_last(node, x.tensor):
        return lower_planar(node, context, x, weights, bias)
    _require_operands(x, weights)
    return folding_calls(node, context, x, weights, bias)


@lowers(ChannelsLast)
def lower_channels_last(
    node: ChannelsLast, context: LoweringContext, x: Entry, *others: Entry | None
) -> Lowered:
    _require_kernels(node.planar, x, *others)
    if isinstance(node.planar, Pool) and not node.reads_planes and has_few_channels(x):
        return pooling_calls(node.planar, context, x, first_axis=1)
    out, is_planar = context.out, node.reads_planes
    epilogue = plan_epilogue(context.take_epilogue(), out)
    calls = _calls(node.planar, context, x, others, out, epilogue, is_planar, may_transform=True)
    return [*calls, *epilogue.calls]


@lowers(ConvOfParts)
def lower_parts(node: ConvOfParts, context: LoweringContext, *inputs: Entry) -> Lowered:
    conv, x, out = node.conv.planar, inputs[0], context.out
    filters, *biases = inputs[len(node.parts) :]
    weights = filters.value
    assert isinstance(conv, Conv) and weights is not None
    sources = [
        InputChannels(x=Inside(image, first), channels=channels, pixel_step=image.shape[-1])
        for image, (first, channels) in zip(inputs, node.parts, strict=False)
    ]
    epilogue = plan_epilogue(context.take_epilogue(), out)
    volume = Volume.of(conv.slides(x.shape[1:-1], weights.shape[2:]), x.varies[1:-1])
    layer = _layer(x, False, volume, weights, 1, next(iter(biases), None), out, epilogue)
    layer = layer._replace(sources=sources)
    call = _conv_call(context, layer, conv.is_pointwise(weights.shape), may_transform=True)
    return [call, *epilogue.calls]


@lowers(PooledConv)
def lower_pooled(node: PooledConv, context: LoweringContext, *inputs: Entry) -> Lowered:
    conv, entries = node.members[0], dict(zip(node.names, inputs, strict=True))
    assert isinstance(conv, ChannelsLast)
    specs = node.member_specs([entry.spec for entry in inputs])
    formula, names = formula_after(node, 0, len(node.members) - 1, specs)
    if formula is None:
        return lower_members(node, context, *inputs)
    x, others = entries[conv.inputs[0]], [entries.get(name) for name in conv.inputs[1:]]
    _require_kernels(conv.planar, x, *others)
    pool = PoolAfter(Epilogue(formula, [entries[name] for name in names]), context.out)
    whole, is_planar = Entry(specs[conv.outputs[0]]), conv.reads_planes
    return _calls(conv.planar, context, x, others, whole, PlannedEpilogue(), is_planar, True, pool)


@lowers(GlobalAveragePool, GlobalMaxPool)
def lower_global(
    node: GlobalAveragePool | GlobalMaxPool, context: LoweringContext, x: Entry
) -> Lowered:
    require_dtype(x, FLOATS)
    op_type = "ReduceMax" if isinstance(node, GlobalMaxPool) else "ReduceMean"
    return reduction_call(op_type, x, range(2, x.rank), context.out)


def _pointwise_calls(
    context: LoweringContext, x: Entry, weights: Entry, bias: Entry | None
) -> list[Call]:
    """Each image is a matrix, with a row for each plane."""
    (images, channels, *sizes), filters = x.shape, weights.shape[0]

    def seen(entry: Entry, *shape: int) -> Entry:
        return entry.view(TensorSpec(x.dtype, shape))

    out = seen(context.out, images, filters, math.prod(sizes))
    factors = [seen(weights, filters, channels), seen(x, images, channels, math.prod(sizes))]
    epilogue = context.take_epilogue()  # which comes after the bias
    calls = context.lower(make("MatMul", ["weights", "x"], ["out"]), factors, [out])
    if bias is not None:
        adding = Epilogue(as_formula(lambda sums, bias: sums + bias), [seen(bias, filters, 1)])
        calls += calls_apart(adding, out)
    return [*calls, *calls_apart(epilogue, context.out)]


def _require_operands(x: Entry, weights: Entry | None = None, *_: Entry | None) -> None:
    require_dtype(x, FLOATS)
    require_constant("each weight", weights)
    if not x.size:
        decline_empty()


def _require_kernels(node: Conv | ConvTranspose | Pool, x: Entry, *others: Entry | None) -> None:
    _require_operands(x, *others)
    if not suits_channels_last(node, x.tensor):
        decline("its kernel takes three spatial axes at most")


def _calls(
    node: Conv | ConvTranspose | Pool,
    context: LoweringContext,
    x: Entry,
    others: Sequence[Entry | None],
    out: Entry,
    epilogue: PlannedEpilogue,
    is_planar: bool,
    may_transform: bool = False,
    pool: PoolAfter | None = None,
) -> list[Call]:
    """`out` has its channels last. Winograd's method is tried if it `may_transform`."""
    filters, bias = (*others, None, None)[:2]
    weights = None if filters is None else filters.value
    calls: list[Call] = []
    if is_planar and not _reads_planes(node, weights):
        x, is_planar = _with_channels_last(context, x, calls), False
    spatial = slice(2, None) if is_planar else slice(1, -1)
    sizes, varies = x.shape[spatial], x.varies[spatial]
    if isinstance(node, Pool):
        volume, how = Volume.of(node.slides(sizes, node.kernel_shape), varies), _combination(node)
        return [*calls, depthwise_call(context, how, x, volume, None, None, out, epilogue)]
    assert weights is not None
    if isinstance(node, ConvTranspose):
        volume = Volume.of(node.slides_on_output(sizes, weights.shape[2:], out.shape[1:-1]), varies)
        layer = _layer(x, False, volume, weights.swapaxes(0, 1), node.group, bias, out, epilogue)
        call = transposed_call(context, layer)
    elif node.group > 1 and weights.shape[:2] == (node.group, 1):
        volume = Volume.of(node.slides(sizes, weights.shape[2:]), varies)
        call = depthwise_call(context, "weighted", x, volume, weights, bias, out, epilogue)
    else:
        volume = Volume.of(node.slides(sizes, weights.shape[2:]), varies)
        layer = _layer(x, is_planar, volume, weights, node.group, bias, out, epilogue)
        is_pointwise = node.is_pointwise(weights.shape) and not pool
        call = _conv_call(context, layer._replace(pool=pool), is_pointwise, may_transform)
    return [*calls, call]


def _conv_call(
    context: LoweringContext, layer: Layer, is_pointwise: bool, may_transform: bool
) -> Call:
    if is_pointwise:
        layer = _as_one_column(layer)
    call = winograd_call(context, layer) if may_transform else None
    return call or direct_call(context, layer)


def _combination(node: Pool) -> Combination:
    if isinstance(node, AveragePool):
        return "padded_mean" if node.count_include_pad else "mean"
    return "maximum"


def _reads_planes(node: Conv | ConvTranspose | Pool, weights: Array | None) -> bool:
    if not isinstance(node, Conv) or weights is None:
        return False
    return node.group == 1 and weights.ndim < 5 and min(weights.shape[:2]) < _DEEP


def _with_channels_last(context: LoweringContext, x: Entry, calls: list[Call]) -> Entry:
    (images, channels, *sizes), (twin, is_same) = x.shape, _twin(context, x)
    if not is_same:
        calls.append(transposition_call(x, twin, images, channels, math.prod(sizes)))
    return twin


def _twin(context: LoweringContext, planes: Entry) -> tuple[Entry, bool]:
    """A place for a value with its channels last, and whether that is the value's own."""
    shape, symbolic = channels_last(planes.shape), planes.symbolic_spec
    if isinstance(symbolic, TensorSpec):
        symbolic = symbolic.with_shape(channels_last(symbolic.shape))
    has_one_channel = not planes.varies[1] and planes.shape[1] == 1
    if has_one_channel or (not any(planes.varies[2:]) and math.prod(planes.shape[2:]) == 1):
        return planes.view(TensorSpec(planes.dtype, shape), 0, symbolic), True
    twin = context.scratch(shape, planes.dtype)
    twin.symbolic_spec = symbolic
    return twin, False


def _layer(
    x: Entry,
    is_planar: bool,
    volume: Volume,
    weights: Array,
    groups: int,
    bias: Entry | None,
    out: Entry,
    epilogue: PlannedEpilogue,
) -> Layer:
    """A signal becomes one column. Planes become the slices of a volume with one channel."""
    weights = np.expand_dims(weights, tuple(range(2, 7 - weights.ndim)))
    if volume.is_still(1):
        volume, weights = volume.turned(), weights.swapaxes(3, 4)
    channels = 1 if is_planar else int(x.shape[-1])
    if is_planar:
        planes, weights = weights.shape[1], weights.swapaxes(1, 2)
        volume = volume._replace(slices=STILL._replace(size=planes, taps=planes))
    source = InputChannels(x=x, channels=channels, pixel_step=channels)
    return Layer([source], x.shape[0], volume, weights, groups, bias, out, epilogue)


def _as_one_column(layer: Layer) -> Layer:
    """The pixels of a pointwise convolution have no geometry, and are the rows of a product."""
    slices, rows, columns, varies = layer.volume
    pixels, images = rows.size * columns.size, layer.images
    if slices.taps == 1:
        pixels, slices = pixels * slices.size, STILL
        if layer.epilogue.may_span_images:
            pixels, images, varies = pixels * images, 1, (*varies, layer.out.varies[0])
    volume = Volume(slices, Slide.pointwise(pixels), STILL, (False, any(varies), False))
    return layer._replace(volume=volume, images=images)
