"""Softmax or LogSoftmax, spelled out: x - max(x), its exponential, and their sum on that axis."""

from __future__ import annotations

from dataflow.passes.matching import AnyValue, Match, Op
from dataflow.passes.patterns import kept_axes
from dataflow.passes.rewriting import rewrites
from nodes.node import Node
from nodes.registry import make

x = AnyValue("x")
shifted = Op("Sub", x, Op("ReduceMax", x, ..., name="peak"), name="shifted")
powers = Op("Exp", shifted, name="powers")
total = Op("ReduceSum", powers, ..., name="total")


@rewrites(powers / total | shifted - Op("Log", total, name="logarithm"))
def fuse_softmax(match: Match) -> Node:
    axes, peak_axes = (kept_axes(match.editor, match.node(name)) for name in ("total", "peak"))
    match.require(len(axes) == 1 and axes == peak_axes, "it does not reduce and keep one axis")
    op_type = "LogSoftmax" if match.has("logarithm") else "Softmax"
    return make(op_type, [match.value("x")], [match.output], axis=axes[0])
