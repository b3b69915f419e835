"""Rewrites a simplified graph for one growing step, so that attention appends to caches in place.

The past inputs give way to one ruler (see nodes/fused/cached.py), and the present outputs to
another. Sizes still follow the length, so masks and positions are computed as the model has them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from dataflow.graph.graph import Graph
from dataflow.passes.editor import Editor
from nodes.fused.attention import FusedAttention
from nodes.fused.cached import OnCaches, ruler_for
from nodes.microsoft.group_query_attention import GroupQueryAttention
from nodes.nn.attention import Attention
from nodes.node import Node
from nodes.tensor.generators import Sizes
from nodes.tensor.movement import Concat
from tensor_map.assumptions import Assumptions
from tensor_map.dimensions import Size, Symbol, as_symbol, substitute, symbol, symbols_in
from tensor_map.dtypes import FLOAT32, FLOAT64, Array
from tensor_map.specs import Spec, TensorSpec

#: For each kind of node that can append: the input that each such output continues.
_PAST_OF_OUTPUT: dict[type[Node], dict[int, int]] = {
    Concat: {0: 0},
    Attention: {1: 4, 2: 5},
    GroupQueryAttention: {1: 3, 2: 4},
}
_LENGTH_AXIS = 2


class InPlace(NamedTuple):
    """`graph`'s last input and last output are the rulers. `caches` are by the inputs replaced."""

    graph: Graph
    caches: dict[str, Array]


def with_caches_in_place(
    graph: Graph,
    carry: Mapping[str, str],
    states: Mapping[str, Array],
    make_cache: Callable[[Array], Array],
    memory_limit: int,
) -> InPlace | None:
    """None if no carried value is a cache that only attention reads. `states` give their shapes."""
    editor = Editor(graph, graph.inputs, graph.outputs, memory_limit)
    pairs = {new: old for new, old in carry.items() if _is_cache(editor, old, new, states[old])}
    ruler, ruler_size = editor.new_name("length"), symbol("length")
    sizes = _sizes_of_caches(graph, {old: states[old] for old in pairs.values()}, ruler_size - 1)
    if not pairs or sizes is None or graph.arms:  # an arm's assumptions are not translated
        return None
    kept = {name: spec for name, spec in graph.inputs.items() if name not in pairs.values()}
    if any(_lengths_in(spec, sizes) for spec in kept.values()):
        return None
    inputs = {name: _substituted(spec, sizes) for name, spec in kept.items()}
    inputs[ruler] = ruler_for(ruler_size - 1)
    outputs = [*(name for name in graph.outputs if name not in pairs), next(iter(pairs))]
    editor = Editor(graph, inputs, outputs, memory_limit)
    caches = {old: make_cache(states[old]) for old in pairs.values()}
    _resolve_sizes_anew(editor, sizes)
    _use_caches(editor, caches | {new: caches[old] for new, old in pairs.items()}, caches, ruler)
    with _translated(graph.assumptions, sizes).recording() as assumptions:
        editor.determine_specs()
    rulers = [editor.tensor(name) for name in pairs]
    if None in rulers or len(set(rulers)) > 1:
        return None
    return InPlace(editor.graph(assumptions), caches)


def _is_cache(editor: Editor, past: str, present: str, state: Array) -> bool:
    node = editor.producer(present)
    if node is None or getattr(state, "ndim", 0) != 4 or state.dtype not in (FLOAT32, FLOAT64):
        return False
    position = _PAST_OF_OUTPUT.get(type(node), {}).get(node.outputs.index(present))
    if [index for index, name in enumerate(node.inputs) if name == past] != [position]:
        return False
    if isinstance(node, Concat) and (len(node.inputs) != 2 or node.axis % 4 != _LENGTH_AXIS):
        return False
    return (
        not editor.is_output(past)
        and all(reader is node or isinstance(reader, Sizes) for reader in editor.readers(past))
        and all(_reads_in_place(reader, present) for reader in editor.readers(present))
    )


def _reads_in_place(node: Node, name: str) -> bool:
    is_operand = isinstance(node, Attention) and name not in node.inputs[3:]
    return is_operand or isinstance(node, FusedAttention)


def _sizes_of_caches(
    graph: Graph, states: Mapping[str, Array], length: Size
) -> dict[Symbol, Size] | None:
    """What each symbol in the past inputs' shapes is from now on; None if they disagree."""
    sizes: dict[Symbol, Size] = {}
    for name, state in states.items():
        spec = graph.inputs[name]
        if not isinstance(spec, TensorSpec) or as_symbol(spec.shape[_LENGTH_AXIS]) is None:
            return None
        for axis, size in enumerate(spec.shape):
            one, now = as_symbol(size), length if axis == _LENGTH_AXIS else state.shape[axis]
            if now == 0 or (one is not None and sizes.setdefault(one, now) != now):
                return None
    return sizes if len({state.shape[_LENGTH_AXIS] for state in states.values()}) == 1 else None


def _lengths_in(spec: Spec, sizes: Mapping[Symbol, Size]) -> bool:
    shape = spec.shape if isinstance(spec, TensorSpec) else ()
    return any(any(symbols_in(sizes.get(one, 0))) for size in shape for one in symbols_in(size))


def _substituted(spec: Spec, sizes: Mapping[Symbol, Size]) -> Spec:
    if not isinstance(spec, TensorSpec):
        return spec
    return spec.with_shape([substitute(size, sizes) for size in spec.shape])


def _translated(old: Assumptions, sizes: Mapping[Symbol, Size]) -> Assumptions:
    new = Assumptions()
    new.equal = {(substitute(left, sizes), substitute(right, sizes)) for left, right in old.equal}
    new.not_negative = {substitute(size, sizes) for size in old.not_negative}
    return new


def _resolve_sizes_anew(editor: Editor, sizes: Mapping[Symbol, Size]) -> None:
    sources: dict[Symbol, tuple[str, int]] = {}
    for name, spec in editor.inputs.items():
        for axis, size in enumerate(spec.shape if isinstance(spec, TensorSpec) else ()):
            if (one := as_symbol(size)) is not None:
                sources.setdefault(one, (name, axis))
    for node in editor.each(Sizes):
        elements = [substitute(size, sizes) for size in node.spec.sizes() or ()]
        shaped = np.array(elements, object).reshape(node.spec.concrete_shape)
        spec = TensorSpec.of_sizes(shaped, node.spec.dtype)
        needed = {one: sources[one] for size in elements for one in symbols_in(size)}
        editor.replace([node], Sizes(node.outputs[0], spec, needed))


def _use_caches(
    editor: Editor, caches: Mapping[str, Array], pasts: Mapping[str, Array], ruler: str
) -> None:
    """`caches` has each cache under the names of its past and its present."""
    for node in editor.nodes:
        reads, writes = (
            {position: caches[name] for position, name in enumerate(names) if name in caches}
            for names in (node.inputs, node.outputs)
        )
        if reads:
            inputs = [ruler if name in pasts else name for name in node.inputs]
            editor.replace([node], OnCaches(node, inputs, reads, writes))
