"""Patterns that a pass almost fused, and that the chain therefore runs in pieces."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dataflow.debug.explain.report import Finding
from dataflow.debug.profile.profile import Profile
from dataflow.debug.text import count_of
from dataflow.passes.near_misses import NearMiss
from nodes.fused.members import ElementwiseRun, WithEpilogue
from nodes.fused.pooled import PooledConv
from nodes.node import Node


class _Fusion(NamedTuple):
    """Any Add and Mul begin to match many patterns. With the `telltale`, the model meant it."""

    title: str
    telltale: tuple[str, ...]
    advice: str


_FUSIONS = {
    "fuse_layer_normalization": _Fusion(
        "Layer normalisation",
        ("ReduceMean",),
        "Export with opset 17 or newer, which has LayerNormalization as one operator.",
    ),
    "fuse_rms_normalization": _Fusion(
        "RMS normalisation",
        ("ReduceMean",),
        "Export with opset 23 or newer, which has RMSNormalization as one operator.",
    ),
    "fuse_gelu": _Fusion(
        "GELU", ("Erf", "Pow"), "Export with opset 20 or newer, which has Gelu as one operator."
    ),
    "fuse_softmax": _Fusion(
        "Softmax",
        ("ReduceSum",),
        "Call the framework's own softmax, which exports as one operator.",
    ),
    "fuse_attention": _Fusion(
        "Attention",
        ("Softmax",),
        "Return no attention weights, or export with opset 23 or newer, which has Attention.",
    ),
    "fuse_padding": _Fusion(
        "Padding before a convolution", ("Pad",), "Pad with zeros, in the convolution itself."
    ),
    "fold_batch_normalization": _Fusion(
        "Batch normalisation",
        ("BatchNormalization",),
        "Export in evaluation mode, with the weights as constants.",
    ),
}


def near_fusions(misses: Sequence[NearMiss], profile: Profile) -> Iterator[Finding]:
    steps: dict[str, set[int]] = defaultdict(set)  # by the name of a value in the model
    unfused: set[tuple[str, str]] = set()
    for index, timing in enumerate(profile.timings):
        for name in _names_in_model(timing.node):
            steps[name].add(index)
        is_plain_run = isinstance(timing.node, ElementwiseRun | WithEpilogue | PooledConv)
        for part in getattr(timing.node, "members", ()) if is_plain_run else [timing.node]:
            unfused.update((part.op_type, name) for name in _names_in_model(part))
    groups: dict[str, list[NearMiss]] = defaultdict(list)
    # Patterns overlap, and have optional ends. The one that came closest tells the cause.
    for miss in sorted(misses, key=lambda miss: -len(miss.nodes)):
        telltale = _FUSIONS[miss.fusion].telltale if miss.fusion in _FUSIONS else ()
        signs = {
            (node.op_type, name)
            for node in miss.nodes
            for name in _names_in_model(node)
            if node.op_type in telltale
        }
        if signs and signs <= unfused:
            unfused -= signs
            groups[miss.fusion].append(miss)
    for name, group in groups.items():
        values = [value for miss in group for node in miss.nodes for value in _names_in_model(node)]
        costs = [profile.nodes[index] for index in set().union(*(steps[one] for one in values))]
        places = f", in {count_of(len(group), 'place')}" if len(group) > 1 else ""
        yield Finding(
            "fusion",
            sum(cost.seconds for cost in costs),
            f"{_FUSIONS[name].title} is not fused{places}",
            group[0].reason,
            _FUSIONS[name].advice,
            sorted({cost.position for cost in costs}),
        )


def _names_in_model(node: Node) -> list[str]:
    return [name for one in node.originals or (node,) for name in one.outputs if name]
