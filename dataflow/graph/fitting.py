"""Whether given inputs may run on a graph that was simplified under assumptions."""

from __future__ import annotations

from collections.abc import Sequence

from dataflow.graph.graph import Graph
from tensor_map.dimensions import Size, Symbol, as_symbol
from tensor_map.specs import Spec, TensorSpec


def fits(graph: Graph, inputs: Sequence[Spec]) -> bool:
    """The sizes of `inputs` are plain or recorded integers."""
    sizes: dict[Symbol, Size] = {}
    for declared, given in zip(graph.inputs.values(), inputs, strict=True):
        if isinstance(declared, TensorSpec) and isinstance(given, TensorSpec):
            for size, actual in zip(declared.shape, given.shape, strict=True):
                one = as_symbol(size)
                if one is not None and (actual == 0 or sizes.setdefault(one, actual) != actual):
                    return False
    return graph.assumptions.hold(sizes)
