"""Users' own operators."""

from __future__ import annotations

from collections.abc import Callable

from nodes.node import Node
from nodes.registry import NodeClass, families, implements

_custom_classes: set[type[Node]] = set()


def register(*op_types: str, since: int = 1, domain: str = "") -> Callable[[NodeClass], NodeClass]:
    """Make a `Node` subclass the meaning of the named operators, from opset `since` on."""

    def decorate(node_class: NodeClass) -> NodeClass:
        _custom_classes.add(node_class)
        families.import_all()  # or one of ours could later take its place
        return implements(*op_types, since=since, domain=domain)(node_class)

    return decorate


def is_custom(node_class: type[Node]) -> bool:
    """Such a class checks its own inputs, has no kernel, and never meets a recorded size."""
    return node_class in _custom_classes


def has_custom_classes() -> bool:
    return bool(_custom_classes)
