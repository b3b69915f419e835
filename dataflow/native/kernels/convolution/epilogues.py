"""Applies an epilogue to the pixels that a kernel has just written, while they are in cache.

The kernel calls the formula's own elementwise loop, so a new formula compiles only that.
"""

from __future__ import annotations

from typing import NamedTuple

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.formulas import work_of
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import Epilogue
from dataflow.native.jit.calls import Argument, Call
from dataflow.native.kernels.elementwise.loops import (
    Operand,
    elementwise,
    elementwise_call,
    runs_along_last_axis,
)
from dataflow.native.kernels.strides import merge_axes, strides_of
from tensor_map.dtypes import INT64
from tensor_map.entries import Entry

_MOST_OPERANDS = 8


class Finish(NamedTuple):
    """The last arguments of a kernel that ends with `emit_epilogue`, and the calls after it."""

    arguments: tuple[Argument, ...] = (0, 0, 0)
    work: int = 0
    calls: tuple[Call, ...] = ()


def plan_epilogue(epilogue: Epilogue, out: Entry) -> Finish:
    """It is left to a loop of its own where strides cannot say how its inputs meet the pixels."""
    formula, inputs = epilogue
    if not formula:
        return Finish()
    operands = [Operand(one.dtype, runs_along_last_axis(one, out)) for one in (out, *inputs)]
    apart = elementwise_call(formula, [out, *inputs], out)
    words: list[Argument] = []
    is_flat, fits, channels = True, len(inputs) <= _MOST_OPERANDS, out.shape[-1]
    for entry, (dtype, runs) in zip(inputs, operands[1:], strict=True):
        image_step, *strides, channel_step = strides_of(entry.shape, out.rank)
        axes = merge_axes(out.shape[1:-1], strides)
        pixel_step = axes[0].strides[0] if axes else runs * channels
        fits &= len(axes) <= 1 and (channel_step == runs or channels == 1)
        is_flat &= pixel_step == runs * channels
        words += (entry, image_step * dtype.itemsize, pixel_step * dtype.itemsize, pixel_step)
    if not fits:
        return Finish(calls=(apart,))
    loop = elementwise(formula, tuple(operands), out.dtype)
    return Finish((loop.address, int(is_flat), len(inputs), *words), out.size * work_of(formula))


def emit_epilogue(
    k: Builder, out: Pointer, image: Value, pixel: Value, pixels: Value, channels: Value
) -> None:
    """`out` points at that pixel of that image. It takes the kernel's remaining arguments."""
    loop, is_flat, count = k.integers(3)
    operands, words = k.rest(), k.local(INT64, 2 * _MOST_OPERANDS + 6)
    with k.when(loop != 0):
        words[0] = words[1] = out.address
        sizes = words + (2 + count)
        sizes[0] = (is_flat != 0).where(1, pixels)
        sizes[1] = (is_flat != 0).where(pixels * channels, channels)
        sizes[2] = sizes[3] = channels
        with k.loop(count) as index:
            address, image_bytes, pixel_bytes, step = (operands[index * 4 + i] for i in range(4))
            words[index + 2] = address + image * image_bytes + pixel * pixel_bytes
            sizes[index + 4] = step
        k.call_address(loop, words, 0, 1)
