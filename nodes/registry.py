"""Which class implements an operator, for each domain and opset."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from nodes.node import NEWEST_OPSET, Node
from tensor_map.process.families import Families

NodeClass = TypeVar("NodeClass", bound=type[Node])

ML_DOMAIN = "ai.onnx.ml"
MICROSOFT_DOMAIN = "com.microsoft"

# They are imported on demand. So that the order cannot matter, all of an operator's classes are in
# one module, but for older ones in nodes/legacy. A test checks that.
families = Families("nodes", ("elementwise", "tensor", "linalg", "nn", "reduction", "control_flow"))

_classes: dict[tuple[str, str], dict[int, type[Node]]] = {}


def implements(
    *op_types: str, since: int = 1, domain: str = ""
) -> Callable[[NodeClass], NodeClass]:
    """Make one of our own classes the meaning of the named operators, from opset `since` on."""

    def decorate(node_class: NodeClass) -> NodeClass:
        for op_type in op_types:
            _classes.setdefault((canonical_domain(domain), op_type), {})[since] = node_class
        return node_class

    return decorate


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def find(domain: str, op_type: str, opset: int) -> type[Node] | None:
    """The class with the greatest `since` that is not above `opset`."""
    return families.find(lambda: _registered_for(domain, op_type, opset))


def _registered_for(domain: str, op_type: str, opset: int) -> type[Node] | None:
    versions = _classes.get((domain, op_type), {})
    since = max((since for since in versions if since <= opset), default=None)
    return None if since is None else versions[since]


def registered() -> dict[tuple[str, str], dict[int, type[Node]]]:
    """Each (domain, operator) with its classes by `since`."""
    families.import_all()
    return {key: dict(versions) for key, versions in sorted(_classes.items())}


def make(op_type: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any) -> Node:
    """A node of the default domain, with its newest meaning."""
    node_class = find("", op_type, NEWEST_OPSET)
    assert node_class is not None, op_type
    return node_class(op_type, inputs, outputs, attributes)
