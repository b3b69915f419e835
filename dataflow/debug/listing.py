"""The chain as text, a node a line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from dataflow.graph import Graph
from nodes.subgraphs import SubgraphNode


def printable(text: str) -> str:
    """Text from a model, with its control characters escaped."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def format_chain(graph: Graph) -> str:
    return "\n".join(map(printable, _lines(graph)))


def _lines(graph: Graph) -> Iterator[str]:
    def values(names: Iterable[str]) -> str:
        return ", ".join(f"{name} {graph.specs.get(name, '?')}" for name in names if name)

    yield f"inputs   {values(graph.inputs)}"
    for node, position in graph.positions.items():
        successors = " ".join(f"#{graph.positions[one]}" for one in node.successors)
        call = f"{node.op_type}({', '.join(node.inputs)})"
        yield f"{f'#{position}':>5}  {call} -> {values(node.outputs)}  {successors}".rstrip()
        for name, inner in node.subgraphs.items() if isinstance(node, SubgraphNode) else ():
            assert isinstance(inner, Graph)
            yield f"       {name}:"
            yield from (f"         {line}" for line in _lines(inner))
    yield f"outputs  {values(graph.outputs)}"
