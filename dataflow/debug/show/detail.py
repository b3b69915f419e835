"""One node, whole: every name in full, and its attributes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from dataflow.debug.show.rows import Row, Section
from dataflow.debug.text import BOLD, Page, Report, count_of, name_of
from dataflow.graph.graph import Graph
from nodes.node import Node
from tensor_map.sizes.specs import spec_of

_MOST_ELEMENTS = 12  # of an array that is printed in full


class NodeDetail(Report):
    def __init__(self, section: Section, row: Row) -> None:
        self._section = section
        self._row = row

    def to_dict(self) -> dict[str, Any]:
        row = self._row
        return {
            "position": row.position,
            **_node_data(row.node),
            "name": name_of(row.node),
            "inputs": [self._value_data(name) for name in row.node.inputs],
            "outputs": [self._value_data(name) for name in row.node.outputs],
            "successors": row.successors,
            "replaces": [_node_data(one) for one in row.replaces],
            "plan": row.placement and asdict(row.placement),
        }

    def format(self, page: Page) -> str:
        title = f"#{self._row.position} {self._row.node.op_type} {name_of(self._row.node)}"
        lines, previous = [page.paint(line, BOLD) for line in page.wrap(title)], ""
        for label, text in self.facts():
            lines += page.wrap(text, f"  {'' if label == previous else label:12}")
            previous = label
        return "\n".join(lines)

    def facts(self) -> Iterator[tuple[str, str]]:
        """Each after its label."""
        row, node = self._row, self._row.node
        if node.domain:
            yield "domain", node.domain
        if forest := count_trees(node):
            yield "holds", describe_trees(*forest)
        yield from (("attributes", text) for text in _attribute_texts(node))
        yield from (("reads", self._value_text(name, is_read=True)) for name in node.inputs)
        yield from (("makes", self._value_text(name, is_read=False)) for name in node.outputs)
        if row.successors:
            yield "next", " ".join(map(str, row.successors))
        if row.placement is not None:
            yield "plan", str(row.placement)
        for one in row.replaces:
            attributes = ", ".join(_attribute_texts(one))
            yield (
                "replaces",
                f"{one.op_type} {one.name}".rstrip() + (attributes and f": {attributes}"),
            )

    def _value_text(self, name: str, is_read: bool) -> str:
        if not name:
            return "(omitted)"
        text, constant = (
            f"{name} {self._section.spec(name)}",
            self._section.graph.constants.get(name),
        )
        if constant is not None:
            return f"{text} = {_elements(constant)}"
        source = self._section.source(name)
        return f"{text} from {source}" if source and is_read else text

    def _value_data(self, name: str) -> dict[str, Any] | None:
        if not name:
            return None
        return {
            "name": name,
            "type": str(self._section.spec(name)),
            "source": self._section.source(name),
            "constant": name in self._section.graph.constants,
        }


def count_trees(node: Node) -> tuple[int, int] | None:
    """The trees of an ensemble, and their nodes, leaves included."""
    trees = getattr(getattr(node, "scorer", None), "trees", None)
    if trees is None:
        return None
    # The newest operator lists its leaves apart, and the others among their nodes.
    lists = [getattr(node, name, None) for name in ("nodes_modes", "leaf_weights")]
    return trees, sum(len(one) for one in lists if one is not None)


def describe_trees(trees: int, nodes: int) -> str:
    return f"{count_of(trees, 'tree')} with {count_of(nodes, 'node')}"


def _node_data(node: Node) -> dict[str, Any]:
    attributes = {
        name: _spelled(value) if isinstance(value, Graph) else _plain(value)
        for name, value in node.attributes.items()
    }
    return {
        "op_type": node.op_type,
        "domain": node.domain,
        "name": node.name,
        "attributes": attributes,
    }


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(one) for one in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value if isinstance(value, int | float | str | None) else str(value)


def _attribute_texts(node: Node) -> list[str]:
    return [f"{name} = {_spelled(value)}" for name, value in node.attributes.items()]


def _spelled(value: Any) -> str:
    if isinstance(value, Graph):
        return f"a subgraph of {count_of(len(value), 'node')}"
    if isinstance(value, np.ndarray):
        return f"{spec_of(value)} {_elements(value)}"
    if isinstance(value, float):
        return f"{value:.7g}"
    return str(_plain(value))


def _elements(array: np.ndarray[Any, Any]) -> str:
    shown = array.flat[: _MOST_ELEMENTS if array.size <= _MOST_ELEMENTS else 4]
    texts = [repr(one) if isinstance(one, str) else str(one) for one in shown]
    text = ", ".join([*texts, "…"] if len(shown) < array.size else texts)
    return f"[{text}]" if array.ndim else text
