"""Tells whether a language model's attention mask may be longer than its text."""

from __future__ import annotations

from collections.abc import Mapping

from dataflow.graph.graph import Graph
from dataflow.passes.patterns import is_standard
from nodes.microsoft.group_query_attention import GroupQueryAttention, GroupQueryInputs
from nodes.node import Node
from nodes.tensor.generators import Sizes
from tensor_map.sizes.specs import TensorSpec


def takes_padded_mask(graph: Graph, mask: str, carry: Mapping[str, str]) -> bool:
    """Whether zeros after the mask's ones change nothing but how long the caches are.

    GroupQueryAttention is told its lengths by the mask's sum, and makes room for the mask's size.
    """
    spec = graph.inputs.get(mask)
    if not isinstance(spec, TensorSpec) or spec.rank != 2:
        return False
    padded, sizes = {mask, *carry.values()}, set[str]()
    for node in graph:
        if isinstance(node, GroupQueryAttention):
            given = GroupQueryInputs(*node.inputs)
            if given.attention_bias or node.sliding_window_cache or any(node.outputs[3:]):
                return False
            others = given._replace(past_key=None, past_value=None, total_sequence_length=None)
            padded.update(filter(None, node.outputs[1:]))
            if not (padded | sizes).isdisjoint(others) or given.total_sequence_length not in sizes:
                return False
        elif (
            isinstance(node, Sizes)
            and node.inputs == (mask,)
            and node.spec.sizes() == spec.shape[1:]
        ):
            sizes.add(node.outputs[0])
        elif is_standard(node, "Cast") and node.inputs[0] in padded:
            padded.add(node.outputs[0])
        elif not (padded | sizes).isdisjoint(node.inputs) and not _sums_rows(
            graph, node, mask, spec
        ):
            return False
    return bool(sizes) and carry.keys() <= padded


def _sums_rows(graph: Graph, node: Node, mask: str, spec: TensorSpec) -> bool:
    made = graph.specs.get(node.outputs[0])
    is_sum = is_standard(node, "ReduceSum") and node.inputs[0] == mask
    return is_sum and isinstance(made, TensorSpec) and made.size == spec.shape[0]
