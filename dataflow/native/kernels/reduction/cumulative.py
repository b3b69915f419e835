"""CumSum and CumProd."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS, INTEGERS
from dataflow.native.codegen.lines import each_line
from dataflow.native.codegen.parameters import Int, InTensor, OutTensor, Overwritable
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import around
from nodes.reduction.cumulative import Cumulative
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry


@kernel
def accumulate(
    k: Builder,
    x: Overwritable[InTensor],
    out: OutTensor,
    reverse: Int,
    *,
    dtype: DType,
    multiplies: bool,
    exclusive: bool,
) -> None:
    """The running sums, or products, of each x[outer, :, inner]."""
    for line in each_line(k, x):
        total = k.variable(k.constant(int(multiplies), dtype, line.lanes))
        with k.loop(line.length) as step:
            at = line.at((reverse != 0).where(line.length - 1 - step, step))
            before = total.value
            total.value = before * x[at] if multiplies else before + x[at]
            out[at] = before if exclusive else total.value


@lowers(Cumulative)
def lower_cumulative(node: Cumulative, context: LoweringContext, x: Entry, axis: Entry) -> Lowered:
    require_dtype(x, FLOATS | INTEGERS)
    if axis.value is None:
        decline("its axis is not a constant")
    lines = around(x, axis.value.item() % x.rank)
    return accumulate(
        x=lines,
        out=lines.of(context.out),
        reverse=node.reverse,
        dtype=x.dtype,
        multiplies=node.op_type == "CumProd",
        exclusive=node.exclusive,
        work=8 * x.size,
    )
