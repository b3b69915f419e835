"""Rewrites a simplified graph for one growing step, so that attention appends to caches in place.

The past inputs give way to one length marker (see nodes/fused/cached.py), and the present outputs
to another. Sizes still follow the length, so masks and positions are computed as the model has
them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dataflow.graph.graph import Graph
from dataflow.passes.editor import Editor
from dataflow.passes.patterns import floats, is_standard
from nodes.fused.attention import FusedAttention
from nodes.fused.cached import OnCaches, length_marker
from nodes.microsoft.group_query_attention import GroupQueryAttention, GroupQueryInputs
from nodes.microsoft.vendor_attention import VendorAttention
from nodes.nn.attention import Attention
from nodes.node import Node
from nodes.tensor.generators import Sizes
from nodes.tensor.movement import Concat
from tensor_map.dtypes import FLOAT32, Array, DType
from tensor_map.narrow_dtypes import HALVES
from tensor_map.sizes.assumptions import Assumptions
from tensor_map.sizes.dimensions import Size, Symbol, as_symbol, substitute, symbol, symbols_in
from tensor_map.sizes.specs import Spec, TensorSpec

#: For each kind of node that can append: the input that each such output continues.
_PAST_OF_OUTPUT: dict[type[Node], dict[int, int]] = {
    Concat: {0: 0},
    Attention: {1: 4, 2: 5},
    VendorAttention: {1: 4, 2: 5},
    GroupQueryAttention: {1: 3, 2: 4},
}
_LENGTH_AXIS = 2


class InPlace(NamedTuple):
    """`graph`'s last input and last output are markers. `caches` are by the inputs replaced."""

    graph: Graph
    caches: dict[str, Array]


class _Use(NamedTuple):
    """The values that would lie in one cache, and the nodes that it makes needless."""

    past: str
    present: str
    dtype: DType
    casts: tuple[Node, ...]


def with_caches_in_place(
    graph: Graph,
    carry: Mapping[str, str],
    states: Mapping[str, Array],
    make_cache: Callable[[tuple[int, ...], DType], Array],
    memory_limit: int,
) -> InPlace | None:
    """None if no carried value is a cache that only attention reads. `states` give their shapes."""
    editor = Editor(graph, graph.inputs, graph.outputs, memory_limit)
    editor.specs = graph.specs
    found = {name: _cache_between(editor, name, output) for output, name in carry.items()}
    uses = {name: use for name, use in found.items() if use is not None}
    marker, length = editor.new_name("length"), symbol("length") - 1
    sizes = _sizes_of_caches(graph, {name: states[name] for name in uses}, length)
    if not uses or sizes is None or graph.arms:  # an arm's assumptions are not translated
        return None
    kept = {name: spec for name, spec in graph.inputs.items() if name not in uses}
    if any(_lengths_in(spec, sizes) for spec in kept.values()):
        return None
    inputs = {name: _substituted(spec, sizes) for name, spec in kept.items()}
    inputs[marker] = length_marker(length)
    presents = [use.present for use in uses.values()]
    outputs = [*(name for name in graph.outputs if carry.get(name) not in uses), presents[0]]
    editor = Editor(graph, inputs, outputs, memory_limit)
    caches = {name: make_cache(states[name].shape, use.dtype) for name, use in uses.items()}
    _resolve_sizes_anew(editor, sizes)
    _use_caches(editor, [(use, caches[name]) for name, use in uses.items()], marker)
    with _translated(graph.assumptions, sizes).recording() as assumptions:
        editor.determine_specs()
    markers = {editor.tensor(name) for name in presents}
    if None in markers or len(markers) > 1:
        return None
    return InPlace(editor.graph(assumptions), caches)


def _cache_between(editor: Editor, name: str, output: str) -> _Use | None:
    """A state of 16 bits is widened and narrowed around its use. Its cache is then float32."""
    readers = [node for node in editor.readers(name) if not isinstance(node, Sizes)]
    spec, maker = editor.tensor(name), editor.producer(output)
    if spec is None or spec.rank != 4 or maker is None or len(readers) != 1:
        return None
    use = _Use(name, output, spec.dtype, ())
    if spec.dtype in HALVES and is_standard(readers[0], "Cast") and is_standard(maker, "Cast"):
        use = _Use(readers[0].outputs[0], maker.inputs[0], FLOAT32, (readers[0], maker))
        if editor.reader_count(output) or editor.is_output(use.present):
            return None
    return use if not editor.is_output(name) and _is_appended_to(editor, use) else None


def _is_appended_to(editor: Editor, use: _Use) -> bool:
    node, spec = editor.producer(use.present), floats(editor, use.past)
    if node is None or spec is None or spec.dtype != use.dtype or editor.is_output(use.past):
        return False
    position = _PAST_OF_OUTPUT.get(type(node), {}).get(node.outputs.index(use.present))
    if [index for index, name in enumerate(node.inputs) if name == use.past] != [position]:
        return False
    if isinstance(node, Concat) and (len(node.inputs) != 2 or node.axis % 4 != _LENGTH_AXIS):
        return False
    if isinstance(node, GroupQueryAttention) and node.sliding_window_cache:
        return False
    others = [one for one in editor.readers(use.past) if not isinstance(one, Sizes)]
    later = [one for one in editor.readers(use.present) if one not in use.casts]
    return others == [node] and all(_reads_in_place(editor, one, use.present) for one in later)


def _reads_in_place(editor: Editor, node: Node, name: str) -> bool:
    if isinstance(node, GroupQueryAttention):  # a layer that shares another's cache
        given = GroupQueryInputs(*editor.input_specs(node))
        is_past = name not in (*node.inputs[:3], *node.inputs[5:])
        is_empty = isinstance(given.key, TensorSpec) and given.only_reads
        return is_past and is_empty and not any(map(editor.is_used, node.outputs[1:]))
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


def _use_caches(editor: Editor, uses: Sequence[tuple[_Use, Array]], marker: str) -> None:
    pasts = {use.past: cache for use, cache in uses}
    caches = pasts | {use.present: cache for use, cache in uses}
    for use, _ in uses:
        for cast in use.casts:
            editor.remove(cast)
    for node in editor.nodes:
        reads, writes = (
            {position: caches[name] for position, name in enumerate(names) if name in caches}
            for names in (node.inputs, node.outputs)
        )
        if reads:
            inputs = [marker if name in pasts else name for name in node.inputs]
            inner = node
            if isinstance(node, GroupQueryAttention) and not writes:  # spare it unread copies
                inner = node.copy(outputs=node.outputs[:1])
            editor.replace([node], OnCaches(inner, inputs, reads, writes))
