"""Any function of a byte, through a table."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, Out, Overwritable
from dataflow.native.codegen.values import Pointer, Value, intrinsic
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.tensor.bits import seen_as
from nodes.fused.quantized import ByteTable
from tensor_map.dtypes import UINT8
from tensor_map.memory.entries import Entry

_ENTRIES = 256
_SCALARS_AT_ONCE = 8


@lowers(ByteTable)
def lower_table(node: ByteTable, context: LoweringContext, codes: Entry, table: Entry) -> Lowered:
    return look_up_bytes(
        codes=seen_as(codes, UINT8),
        table=seen_as(table, UINT8),
        out=seen_as(context.out, UINT8),
        count=codes.size,
        work=4 * codes.size,
    )


@kernel
def look_up_bytes(
    k: Builder,
    codes: Overwritable[Annotated[In, UINT8]],
    table: Annotated[In, UINT8],
    out: Annotated[Out, UINT8],
    count: Int,
) -> None:
    """out[i] = table[codes[i]]."""
    look_up = _in_registers(k, table)
    step = _SCALARS_AT_ONCE if look_up is None else k.target.vector_bytes
    first, stop = k.share(count, 64)
    whole = stop - (stop - first) % step
    with k.loop(first, whole, step) as at:
        if look_up is None:
            for index, found in enumerate([table[codes[at + i]] for i in range(step)]):
                out[at + index] = found
        else:
            (out + at).store(look_up((codes + at).load(step)))
    with k.loop(whole, stop) as at:
        out[at] = table[codes[at]]


def _in_registers(k: Builder, table: Pointer) -> Callable[[Value], Value] | None:
    """How to look up a vector, on a target whose shuffles span enough registers."""
    target, lanes = k.target, k.target.vector_bytes
    has_wide_shuffle = lanes == 64 and target.has("avx512vbmi")
    if not has_wide_shuffle and not target.triple.startswith(("aarch64", "arm64")):
        return None
    parts = [(table + first).load(lanes).raw for first in range(0, _ENTRIES, lanes)]

    def by_halves(codes: Value) -> Value:
        name, kind = "llvm.x86.avx512.vpermi2var.qi.512", codes.raw.type
        low, high = (
            codes.like(intrinsic(k.emit, name, kind, parts[first], codes.raw, parts[first + 1]))
            for first in (0, 2)
        )
        return (codes < 128).where(low, high)

    def by_quarters(codes: Value) -> Value:
        found = codes * 0
        for quarter in range(4):  # an index outside the quarter leaves its lane as it is
            raws = (found.raw, *parts[4 * quarter : 4 * quarter + 4], (codes - 64 * quarter).raw)
            found = codes.like(
                intrinsic(k.emit, "llvm.aarch64.neon.tbx4.v16i8", raws[0].type, *raws)
            )
        return found

    return by_halves if has_wide_shuffle else by_quarters
