"""The nodes that passes make of a quantised network."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nodes.elementwise.arithmetic import Elementwise
from nodes.fused.channels_last import channels_first, channels_last
from nodes.fused.members import Fused
from nodes.node import Node, Step
from nodes.quantized.linear import centre, encode
from nodes.support.evaluation import bind_step, output_specs
from nodes.support.steps import call, copy, in_order
from nodes.support.windows import Windowed
from tensor_map.dtypes import FLOAT64, UINT8, Array
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.specs import TensorSpec


class Encode(Elementwise):
    """`Quantize` of values that are already divided by the scale."""

    def determine_output_shape(self, steps: TensorSpec, zero_point: TensorSpec) -> TensorSpec:
        return self.result(zero_point, steps)

    def bind(self, steps: Array, zero_point: Array, *, out: Array, scratch: Scratch) -> Step:
        own = scratch(out.shape, steps.dtype)
        return in_order(copy(steps, own), encode(own, zero_point, out, scratch, saturate=True))


class RoundSteps(Elementwise):
    """What `Encode` makes, less the zero point, as floats."""

    def determine_output_shape(self, steps: TensorSpec, zero_point: TensorSpec) -> TensorSpec:
        return self.result(steps, zero_point)

    def bind(self, steps: Array, zero_point: Array, *, out: Array, scratch: Scratch) -> Step:
        codes = scratch(out.shape, zero_point.dtype)
        return in_order(
            copy(steps, out),
            encode(out, zero_point, codes, scratch, saturate=True),
            centre(codes, zero_point, out),
        )


class MultiplyAdd(Elementwise):
    """`a * b + c` of float32, rounded once where the processor can."""

    def determine_output_shape(self, a: TensorSpec, b: TensorSpec, c: TensorSpec) -> TensorSpec:
        return self.result(a, b, c)

    def bind(self, a: Array, b: Array, c: Array, *, out: Array, scratch: Scratch) -> Step:
        exact = scratch(out.shape, FLOAT64)
        return in_order(
            call(np.multiply, a, b, exact, dtype=FLOAT64),
            call(np.add, exact, c, out, casting="same_kind"),
        )


class ByteTable(Node):
    """Each byte, read as unsigned, picks one of a table's 256."""

    overwritable = (0,)

    def determine_output_shape(self, codes: TensorSpec, table: TensorSpec) -> TensorSpec:
        return codes.with_dtype(table.dtype)

    def bind(self, codes: Array, table: Array, *, out: Array) -> Step:
        return call(np.take, table, codes.view(UINT8), None, out)


class ScaledProduct(Fused):
    """Integer sums of products, then elementwise nodes: the scales, a bias, an activation."""

    def __init__(self, members: Sequence[Node]) -> None:
        is_convolution = isinstance(members[0], ChannelsLastCodes)
        super().__init__("ScaledConv" if is_convolution else "ScaledProduct", members)
        # The kernels read an element of a residual just before they write the output's.
        last, kept = members[-1], set(members[0].inputs)
        kept.update(name for at, name in enumerate(last.inputs) if at not in last.overwritable)
        vars(self)["overwritable"] = tuple(at for at, n in enumerate(self.names) if n not in kept)


class ChannelsLastCodes(Node):
    """ConvInteger or MaxPool of bytes. Its output has the channels last, and so has its input
    unless it `reads_planes`."""

    def __init__(self, planar: Windowed) -> None:
        super().__init__(f"ChannelsLast{planar.op_type}", planar.inputs, planar.outputs[:1])
        self.planar = planar.copy()
        self.reads_planes = False

    def determine_output_shape(self, x: TensorSpec, *others: TensorSpec | None) -> TensorSpec:
        x = x if self.reads_planes else x.with_shape(channels_first(x.shape))
        made = output_specs(self.planar, [x, *others])[0]
        assert isinstance(made, TensorSpec)
        return made.with_shape(channels_last(made.shape))

    def bind(self, x: Array, *others: Array | None, out: Array, scratch: Scratch) -> Step:
        planes = scratch(x.shape if self.reads_planes else channels_first(x.shape), x.dtype)
        result = scratch(channels_first(out.shape), out.dtype)
        return in_order(
            copy(x if self.reads_planes else np.moveaxis(x, -1, 1), planes),
            bind_step(self.planar, [planes, *others], [result, None], scratch),
            copy(np.moveaxis(result, 1, -1), out),
        )
