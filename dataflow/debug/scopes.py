"""The module of the source program that each node came from, as its exporter recorded it."""

from __future__ import annotations

import ast
from contextlib import suppress

from onnx import ModelProto, NodeProto

from dataflow.debug.text import name_of, path_of
from dataflow.loading.nesting import nodes_in
from nodes.node import Node

_TORCH_SCOPES = "pkg.torch.onnx.name_scopes"


class Scopes:
    """Most exporters name a node by its path. PyTorch's newer one keeps the path in metadata."""

    def __init__(self, outline: bytes = b"") -> None:
        self._recorded: dict[str, str] = {}
        if _TORCH_SCOPES.encode() in outline:
            for node in nodes_in(ModelProto.FromString(outline).graph):
                if node.name and (scope := _recorded_scope(node)):
                    self._recorded[node.name] = scope

    def of(self, node: Node) -> tuple[str, ...]:
        """Outermost first. A fused node belongs where the first of its named parts does."""
        name = name_of(node)
        if name in self._recorded:
            return _split(self._recorded[name])
        return tuple(path_of(name)[:-1])

    def label(self, node: Node) -> str:
        """Its name, or its path where the name is only a serial number."""
        name = name_of(node)
        if name in self._recorded:
            return "/".join(self.of(node))
        return name


def _recorded_scope(node: NodeProto) -> str:
    """The entry lists the dotted names of the modules around the node, and then its own."""
    for entry in node.metadata_props:
        if entry.key == _TORCH_SCOPES:
            with suppress(ValueError, SyntaxError, LookupError, TypeError, RecursionError):
                return str(ast.literal_eval(entry.value)[-2])
    return ""


def _split(dotted: str) -> tuple[str, ...]:
    """A number stays with the list that it indexes, as in other exporters' paths."""
    parts: list[str] = []
    for part in dotted.split("."):
        if parts and part.isdecimal():
            parts[-1] += f".{part}"
        else:
            parts.append(part)
    return tuple(parts)
