"""Passes that replace a declared pattern, and that can say why it did not match.

    x = Value("x")

    @rewrites(x * Op("Sigmoid", x))
    def fuse_silu(match: Match) -> Node:
        return make("Swish", [match.value("x")], [match.output])

Each match that comes close is noted with its reason, in `near_misses.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from dataflow.passes.editor import Editor
from dataflow.passes.matching import Match, MismatchError, Pattern, Search
from dataflow.passes.near_misses import note_near_miss
from nodes.node import Node

#: Gives what stands for `match.nodes`, or declines through `match.require`.
Replacement: TypeAlias = Callable[[Match], Node | Sequence[Node]]

_LEAST_NODES_WORTH_NOTING = 3


class Rewrite:
    """A pass. A match is replaced only if nothing else reads the values inside it."""

    def __init__(self, pattern: Pattern, replacement: Replacement) -> None:
        self.pattern = pattern
        self.replacement = replacement
        self.__name__ = replacement.__name__
        self.__doc__ = replacement.__doc__

    def __call__(self, editor: Editor) -> None:
        # The last node first, so that a pattern with an optional ending takes as much as it can.
        for root in sorted(self.pattern.roots(editor), key=editor.place, reverse=True):
            if root not in editor or not any(root.outputs[:1]):
                continue
            search = Search(editor)
            if found := self._find(search, root.outputs[0]):
                match, new = found
                editor.replace(match.nodes, *new)
            elif search.most_nodes >= _LEAST_NODES_WORTH_NOTING:
                note_near_miss(self.__name__, search.closest, search.reason)

    def why_not(self, editor: Editor, value: str) -> str | None:
        """Why the nodes that make `value` would not be replaced, or None if they would."""
        search = Search(editor)
        return None if self._find(search, value) else search.reason

    def _find(self, search: Search, value: str) -> tuple[Match, Sequence[Node]] | None:
        for match in search.matches(self.pattern, value):
            try:
                _require_private(match)
                made = self.replacement(match)
                new = [made] if isinstance(made, Node) else made
                _require_nothing_lost(match, new)
            except MismatchError as error:
                search.fail(match, "", str(error))
            else:
                return match, new
        return None


def rewrites(pattern: Pattern) -> Callable[[Replacement], Rewrite]:
    """Makes a pass of a function that gives the nodes to put in place of a match."""
    return lambda replacement: Rewrite(pattern, replacement)


def _require_private(match: Match) -> None:
    editor = match.editor
    for name in (name for node in match.nodes[1:] for name in node.outputs if name):
        if editor.is_output(name):
            raise MismatchError(f"{name!r} is an output")
        if editor.reader_count(name) > len(match.nodes):
            raise MismatchError(f"{name!r} has other readers")
        for reader in editor.readers(name):
            if reader not in match.nodes:
                raise MismatchError(f"{name!r} is also read by {reader}")


def _require_nothing_lost(match: Match, new: Sequence[Node]) -> None:
    """No value may go that the new nodes read, or that is another output of the root and used."""
    lost = {name for node in match.nodes for name in node.outputs if name}
    lost -= {name for node in new for name in node.outputs}
    needed = [name for node in new for name in node.inputs]
    for name in (*needed, *filter(match.editor.is_used, match.root.outputs)):
        if name in lost:
            raise MismatchError(f"{name!r} would still be needed")
