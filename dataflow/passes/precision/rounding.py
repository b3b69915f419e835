"""Which values of 16 bits are rounded, where a model computes in float32.

A number is rounded by the node that makes it, or never, so all of its readers see the same number.
Nodes that only move or choose numbers make none: what is asked of their results is asked of their
inputs. docs/precision.md states the rule for users.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Container, Mapping

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import is_standard
from nodes.node import Node
from tensor_map.dtypes import is_float
from tensor_map.narrow_dtypes import HALVES

#: They move elements, at any width alike.
MOVES = (
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Split"),
    *("Slice", "Gather", "GatherElements", "GatherND"),
)
#: Each float that they give is zero or one that they read, but for its sign.
_CHOICES = (
    *("Abs", "Clip", "Compress", "DepthToSpace", "Expand", "GlobalMaxPool", "Max", "MaxPool"),
    *("Min", "Neg", "Pad", "ReduceMax", "ReduceMin", "Relu", "ReverseSequence", "SpaceToDepth"),
    *("Tile", "TopK", "Trilu", "Unique", "Where"),
)
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")


class Rounding(enum.IntEnum):
    """Each satisfies the readers that ask for the one before."""

    NONE = 0
    WITHOUT_OVERFLOW = 1  # a number too large for the type stays as it is
    FULL = 2


def roundings(editor: Editor, kept_narrow: Container[Node]) -> Mapping[str, Rounding]:
    """What its readers ask of each value. The nodes `kept_narrow` read the 16 bits themselves."""
    asked: dict[str, Rounding] = defaultdict(lambda: Rounding.NONE)
    asked |= {name: Rounding.FULL for name in editor.outputs if is_half(editor, name)}
    narrowed = _narrowed_by_casts(editor)
    for node in reversed(editor.nodes):
        rounding = Rounding.NONE
        if passes_numbers_on(editor, node):
            rounding = max(asked[name] for name in node.outputs)
        if is_standard(node, *_COMPARISONS):
            rounding = Rounding.WITHOUT_OVERFLOW
        is_round_trip = changes_type(editor, node) and node.inputs[0] in narrowed
        if is_round_trip or is_standard(node, "IsInf"):
            rounding = Rounding.FULL
        for name in node.inputs:
            if node in kept_narrow and is_half(editor, name):
                asked[name] = Rounding.FULL
            elif _holds_floats(editor, name):
                asked[name] = max(asked[name], rounding)
    return asked


def passes_numbers_on(editor: Editor, node: Node) -> bool:
    """A Cast between floats does, but for the rounding that may be asked of its own result."""
    if is_standard(node, "Cast"):
        return _holds_floats(editor, node.outputs[0])
    return is_standard(node, *MOVES, *_CHOICES)


def changes_type(editor: Editor, node: Node) -> bool:
    """Whether it is a Cast that has something to do. Converters leave many that have not."""
    if not is_standard(node, "Cast"):
        return False
    source, result = editor.tensor(node.inputs[0]), editor.tensor(node.outputs[0])
    return source is None or result is None or source.dtype != result.dtype


def is_half(editor: Editor, name: str) -> bool:
    spec = editor.tensor(name)
    return spec is not None and spec.dtype in HALVES


def _holds_floats(editor: Editor, name: str) -> bool:
    spec = editor.tensor(name)
    return spec is not None and is_float(spec.dtype)


def _narrowed_by_casts(editor: Editor) -> set[str]:
    """The results of Casts to 16 bits, wherever they are moved to."""
    narrowed: set[str] = set()
    for node in editor.nodes:
        is_moved = is_standard(node, "Cast", *MOVES) and not narrowed.isdisjoint(node.inputs)
        if is_moved or changes_type(editor, node):
            narrowed.update(name for name in node.outputs if is_half(editor, name))
    return narrowed
