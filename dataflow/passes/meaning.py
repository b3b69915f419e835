"""Tells when two nodes do the same thing to their inputs."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from dataflow.graph.shapes import can_fold
from nodes.node import Node
from tensor_map.dtypes import Array

_SMALL = 8  # elements
_FIELDS_OF_EVERY_NODE = frozenset(vars(Node("", (), ())))


class _NotComparableError(Exception):
    pass


def meaning_of(node: Node) -> tuple[object, ...] | None:
    """Equal for nodes that give equal outputs from equal inputs. None where it is hard to tell."""
    if not can_fold(node) or "" in node.outputs:
        return None
    meaning: tuple[object, ...] = (
        type(node),
        node.domain,
        node.op_type,
        node.opset,
        len(node.outputs),
    )
    fields = vars(node)
    if len(fields) > len(_FIELDS_OF_EVERY_NODE):
        try:
            for name in sorted(fields.keys() - _FIELDS_OF_EVERY_NODE):
                meaning += (name, _comparable(fields[name]))
        except _NotComparableError:
            return None
    return meaning


def content_of(array: Array) -> Hashable:
    """Equal for arrays of numbers that are the same, bit for bit."""
    return array.dtype, array.shape, array.tobytes()


def is_small(array: Array) -> bool:
    return array.size <= _SMALL and array.dtype.kind in "biuf"


def _comparable(value: object) -> Hashable:
    if value is None or isinstance(value, int | str | np.dtype | np.ufunc):
        return value
    if isinstance(value, float):
        return float, value.hex()  # 0.0 equals -0.0, and NaN nothing
    if isinstance(value, tuple) and len(value) <= 64:
        return tuple(map(_comparable, value))
    if isinstance(value, np.ndarray) and is_small(value):
        return content_of(value)
    raise _NotComparableError
