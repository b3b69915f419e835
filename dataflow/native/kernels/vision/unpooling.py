"""MaxUnpool."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import AnyTensor, InTensor, OutTensor
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import grouped, shaped
from dataflow.native.kernels.tensor.bits import required_bits, seen_as
from nodes.vision.conv_transpose import MaxUnpool
from tensor_map.dtypes import INT64, DType
from tensor_map.memory.entries import Entry

_UNROLLED = 4  # a power of two


@kernel
def unpool(k: Builder, x: InTensor, indices: AnyTensor, out: OutTensor, *, dtype: DType) -> None:
    """On one thread, so that the last of equal indices wins."""
    for some in out.chunks():
        out[some] = 0
    whole = x.shape[0] & -_UNROLLED
    for start, stop, count in ((0, whole, _UNROLLED), (whole, x.shape[0], 1)):
        with k.loop(start, stop, count) as first:
            for lane in range(count):
                index = indices[first + lane].astype(INT64)
                k.fail_if((index < 0) | (index >= out.shape[0]))
                out[index] = x[first + lane]


@lowers(MaxUnpool)
def lower_max_unpool(
    node: MaxUnpool, context: LoweringContext, x: Entry, indices: Entry, shape: Entry | None = None
) -> Lowered:
    bits = required_bits(x.dtype)
    source, target = (shaped(seen_as(one, bits), one.size) for one in (x, context.out))
    return unpool(x=source, indices=grouped(indices), out=target, dtype=bits)
