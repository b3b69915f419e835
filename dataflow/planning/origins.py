"""Which node's count each value's sizes follow, as far as the shape pass can tell.

A count may be 0 or not, so a stage that worked on k counts could need 2**k plans. A stage
therefore ends before it takes in a value of another origin. These are hints: any cut is right.
"""

from __future__ import annotations

from dataflow.graph.graph import Graph
from dataflow.planning.inputs import READABLE
from nodes.node import Node
from tensor_map.sizes.dimensions import Symbol, symbols_in
from tensor_map.sizes.specs import SMALL, Spec, TensorSpec, UnknownSpec


def origins_in(graph: Graph) -> dict[str, Node]:
    """For each value whose sizes depend on data."""
    origins: dict[str, Node] = {}
    met: set[Symbol] = set()
    for node in graph:
        inherited = next((origins[name] for name in node.inputs if name in origins), None)
        for name in filter(None, node.outputs):
            spec = graph.specs.get(name, UnknownSpec())
            symbols = _symbols_from_data(spec)
            if symbols or isinstance(spec, UnknownSpec):
                is_new = symbols - met and any(
                    _is_count(graph.specs.get(one)) for one in node.inputs
                )
                origins[name] = node if is_new or inherited is None else inherited
                met |= symbols
    return origins


def _symbols_from_data(spec: Spec) -> set[Symbol]:
    if not isinstance(spec, TensorSpec):
        return set()
    sizes = [*spec.shape, *(() if spec.symbols is None else spec.symbols.flat)]
    return {one for size in sizes for one in symbols_in(size) if one.from_data}


def _is_count(spec: Spec | None) -> bool:
    """Whether it is a few integers that only a run can tell."""
    if not isinstance(spec, TensorSpec) or spec.value is not None or spec.symbols is not None:
        return False
    return spec.dtype in READABLE and spec.is_concrete and bool(spec.size <= SMALL)
