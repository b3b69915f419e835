"""LRN."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.elementary import power
from dataflow.native.codegen.loops import each, total
from dataflow.native.codegen.parameters import Float, Int, InTensor, OutTensor
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import around
from nodes.nn.normalization import LocalResponseNormalization
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import minimum

_WORK_PER_ELEMENT = 50


@kernel
def local_response(
    k: Builder,
    x: InTensor,
    out: OutTensor,
    size: Int,
    alpha: Float,
    beta: Float,
    bias: Float,
    *,
    dtype: DType,
) -> None:
    """Each value, scaled by the squares in the `size` channels around it."""
    padded = x.padded(axis=1, fill=0)
    for image, channel, place in each(k, out):
        first = channel - (size - 1) // 2
        squares = total(k, size, lambda near: padded[image, first + near, place] ** 2)
        out[image, channel, place] = x[image, channel, place] * power(squares * alpha + bias, -beta)


@lowers(LocalResponseNormalization)
def lower_local_response(
    node: LocalResponseNormalization, context: LoweringContext, x: Entry
) -> Lowered:
    require_dtype(x, FLOATS)
    images = around(x, 1)
    return local_response(
        x=images,
        out=images.of(context.out),
        size=minimum(node.size, 2 * x.shape[1] - 1),  # any wider window meets no more channels
        alpha=node.alpha / node.size,
        beta=node.beta,
        bias=node.bias,
        dtype=x.dtype,
        work=_WORK_PER_ELEMENT * x.size,
    )
