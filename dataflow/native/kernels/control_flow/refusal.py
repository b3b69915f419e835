"""The arm of an If that cannot run."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.kernel import kernel
from dataflow.planning.stage_builder import Refusal


@kernel
def refuse(k: Builder) -> None:
    """Fails, so that the NumPy step is run to say why."""
    k.fail()


@lowers(Refusal)
def lower_refusal(node: Refusal, context: LoweringContext) -> Lowered:
    return refuse()
