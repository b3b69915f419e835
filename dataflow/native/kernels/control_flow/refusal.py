"""The arm of an If that cannot run."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.compiler import kernel
from dataflow.planning.stage_builder import Refusal


@kernel
def refuse(k: Builder) -> None:
    k.leave_if(k.parts > 0)


@lowers(Refusal)
def lower_refusal(node: Refusal, context: LoweringContext) -> Lowered:
    return refuse()()
