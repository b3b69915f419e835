"""Whether given inputs may run on a graph that was simplified under assumptions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dataflow.graph.graph import Graph
from tensor_map.sizes.dimensions import Size, Symbol, as_symbol
from tensor_map.sizes.specs import Spec, TensorSpec


def fits(
    graph: Graph, inputs: Sequence[Spec], truth_of: Callable[[str], bool | None] = lambda _: None
) -> bool:
    """The sizes of `inputs` are plain or recorded integers, and 0 is one like any other.

    `truth_of` gives the element of a boolean input, or None if the plan must serve both. It is
    asked only where an arm that this input chooses does not fit.
    """
    sizes: dict[Symbol, Size] = {}
    for declared, given in zip(graph.inputs.values(), inputs, strict=True):
        if isinstance(declared, TensorSpec) and isinstance(given, TensorSpec):
            for size, actual in zip(declared.shape, given.shape, strict=True):
                one = as_symbol(size)
                if one is not None and sizes.setdefault(one, actual) != actual:
                    return False
    return graph.assumptions.hold(sizes) and all(
        assumptions.hold(sizes) or truth_of(arm.condition) == (not arm.taken_if)
        for arm, assumptions in graph.arms.items()
    )
