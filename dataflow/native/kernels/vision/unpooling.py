"""MaxUnpool."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import AnyTensor, InTensor, OutTensor
from dataflow.native.codegen.values import Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import grouped, shaped
from dataflow.native.kernels.tensor.bits import required_bits, seen_as
from nodes.vision.conv_transpose import MaxUnpool
from tensor_map.dtypes import INT64, DType
from tensor_map.memory.entries import Entry

_CLEARED_AT_ONCE = 1024  # elements, a power of two


@kernel
def unpool(k: Builder, x: InTensor, indices: AnyTensor, out: OutTensor, *, dtype: DType) -> None:
    """On one thread, so that the last of equal indices wins.

    Indices mostly rise, so `out` is cleared only just ahead of them, and passes the cache once.
    """
    (size,), cleared = out.shape, k.variable(0)

    def clear_to(stop: Value) -> None:
        for some in out.chunks(cleared.value, stop):
            out[some] = 0
        cleared.value = stop

    with k.loop(*x.shape) as position:
        index = indices[position].astype(INT64)
        with k.when((index < 0) | (index >= cleared.value)):
            k.fail_if((index < 0) | (index >= size))
            clear_to(((index | _CLEARED_AT_ONCE - 1) + 1).at_most(size))
        out[index] = x[position]
    clear_to(size)


@lowers(MaxUnpool)
def lower_max_unpool(
    node: MaxUnpool, context: LoweringContext, x: Entry, indices: Entry, shape: Entry | None = None
) -> Lowered:
    bits = required_bits(x.dtype)
    source, target = (shaped(seen_as(one, bits), one.size) for one in (x, context.out))
    return unpool(x=source, indices=grouped(indices), out=target, dtype=bits)
