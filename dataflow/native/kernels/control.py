"""The arm of an If that cannot run."""

from __future__ import annotations

from dataflow.native.builder import Builder
from dataflow.native.compiler import kernel
from dataflow.native.site import Lowered, Site, lowers
from dataflow.planning.tracer import Refusal


@kernel
def refuse(k: Builder) -> None:
    k.leave_if(k.parts > 0)


@lowers(Refusal)
def lower_refusal(node: Refusal, site: Site) -> Lowered:
    return refuse()()
