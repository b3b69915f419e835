"""MoE and QMoE."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.formulas import RULES
from dataflow.native.codegen.loops import each
from dataflow.native.codegen.parameters import Float, InTensor, OutTensor
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import sigmoid
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.experts.layers import layer_calls, packed_layer
from dataflow.native.kernels.experts.routing import (
    choose_experts,
    fill_slots,
    sort_slots,
    sum_slots,
)
from dataflow.native.kernels.matmul.block_products import BYTE_ACCURACY
from dataflow.native.kernels.shapes import shaped
from nodes.microsoft.experts import MixtureOfExperts, QuantizedExperts
from tensor_map.dtypes import FLOAT32, INT64, DType
from tensor_map.memory.entries import Entry

_ACTIVATION_WORK = 20
_COPYING_WORK = 4


@kernel
def activate(
    k: Builder,
    x: InTensor,
    out: OutTensor,
    alpha: Float,
    beta: Float,
    limit: Float,
    *,
    dtype: DType,
    activation: str,
    fusion: int,
) -> None:
    """With a `fusion`, a row of `x` has gates and values: in turn if it is 1, or in halves."""

    def activated(gate: Value, value: Value) -> Value:
        if activation == "swiglu":
            gate, value = gate.at_most(limit), value.at_most(limit).at_least(-limit)
            return gate * sigmoid(gate * alpha) * (value + beta)
        if activation in ("gelu", "geglu"):
            curved = RULES["Gelu"].emit(gate, "tanh")
            return curved * value if fusion else curved
        if activation == "silu":
            return gate * sigmoid(gate)
        return gate.at_least(0) if activation == "relu" else gate

    for row, features in each(k, out):
        gate = x[row, features * 2 if fusion == 1 else features]
        value = (
            x[row, features * 2 + 1 if fusion == 1 else features + out.shape[1]] if fusion else gate
        )
        out[row, features] = activated(gate, value)


@lowers(MixtureOfExperts, QuantizedExperts)
def lower_experts(
    node: MixtureOfExperts, context: LoweringContext, *entries: Entry | None
) -> Lowered:
    given = node.sorted_inputs(*entries)
    require_dtype(given.x, [FLOAT32])
    block_size, may_round = 0, False
    if isinstance(node, QuantizedExperts) and node.block_size:
        block_size, may_round = node.block_size, node.accuracy_level == BYTE_ACCURACY
    first, second = (packed_layer(context, one, block_size) for one in (given.first, given.second))
    (tokens, experts), hidden, inner = given.router.shape, first.depth, second.depth
    choices = tokens * node.k
    chosen, slots = (context.scratch((tokens, node.k), INT64) for _ in range(2))
    shares, starts = context.scratch(chosen.shape, FLOAT32), context.scratch((experts + 1,), INT64)
    rows, raw, activated = (
        context.scratch((choices, features), FLOAT32) for features in (hidden, first.columns, inner)
    )
    x = shaped(given.x, tokens, hidden)
    copying = (tokens - 1) * node.k * hidden * _COPYING_WORK  # one token is not shared
    return [
        choose_experts(
            logits=given.router,
            given_shares=given.shares,
            chosen=chosen,
            shares=shares,
            normalizes=int(node.normalizes(given)),
            dtype=FLOAT32,
            work=(tokens - 1) * node.k * experts * _ACTIVATION_WORK,
        ),
        sort_slots(chosen=chosen, slots=slots, starts=starts, choices=choices, experts=experts),
        fill_slots(x=x, slots=slots, out=rows, dtype=FLOAT32, work=copying),
        *layer_calls(context, rows, first, given.first.bias, starts, raw, may_round),
        activate(
            x=raw,
            out=activated,
            alpha=node.activation_alpha,
            beta=node.activation_beta,
            limit=node.swiglu_limit,
            dtype=FLOAT32,
            activation=node.activation_type,
            fusion=node.swiglu_fusion if node.is_gated else 0,
            work=choices * inner * _ACTIVATION_WORK,
        ),
        *layer_calls(context, activated, second, given.second.bias, starts, rows, may_round),
        sum_slots(
            rows=rows,
            slots=slots,
            shares=shares,
            out=x.of(context.out),
            dtype=FLOAT32,
            work=copying,
        ),
    ]
