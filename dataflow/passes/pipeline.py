"""Runs the passes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from dataflow.graph.graph import Graph
from dataflow.passes.cleanup.constants import fold_constants
from dataflow.passes.cleanup.inlining import inline_subgraphs
from dataflow.passes.cleanup.sizes import resolve_sizes
from dataflow.passes.editor import Editor
from dataflow.passes.order import AFTER_FOLDING, BEFORE_FOLDING
from nodes.support.subgraphs import SubgraphNode
from tensor_map.assumptions import Assumptions
from tensor_map.dimensions import Expression, Size, Symbol, as_symbol, substitute, symbol
from tensor_map.errors import ShapeError
from tensor_map.specs import Spec, TensorSpec

_MOST_ROUNDS = 40  # each inlines one level of nesting


def simplify(
    raw: Graph,
    inputs: Mapping[str, Spec],
    outputs: Sequence[str],
    memory_limit: int,
    optimize: bool,
) -> Graph:
    """The graph that computes `outputs`, for the inputs that meet its `assumptions`."""
    editor = Editor(raw, inputs, outputs, memory_limit)
    editor.remove_dead_nodes()
    with Assumptions().recording() as first_guess:
        try:
            editor.determine_specs(lenient=False)
        except ShapeError:
            if not first_guess:  # it fails whatever the sizes
                raise
            editor.determine_specs()
    if not optimize:
        return editor.graph()
    editor.inputs = _with_equal_symbols_merged(editor.inputs, first_guess)
    with Assumptions().recording() as assumptions, np.errstate(all="ignore"):
        _optimize(editor)
    return editor.graph(assumptions)


def assuming_nothing(inputs: Mapping[str, Spec]) -> dict[str, Spec]:
    """The same inputs, with sizes about which no rule takes anything for granted."""
    return {
        name: spec.with_shape(
            [symbol(str(n), from_data=True) if isinstance(n, Expression) else n for n in spec.shape]
        )
        if isinstance(spec, TensorSpec)
        else spec
        for name, spec in inputs.items()
    }


def _optimize(editor: Editor) -> None:
    editor.determine_specs()
    for early_pass in BEFORE_FOLDING:
        early_pass(editor)
    for _ in range(_MOST_ROUNDS):
        if not fold_constants(editor) | inline_subgraphs(editor):
            break
        editor.remove_dead_nodes()
        editor.determine_specs()
    _optimize_subgraphs(editor)
    resolve_sizes(editor)
    editor.remove_dead_nodes()
    for later_pass in AFTER_FOLDING:
        later_pass(editor)
        editor.remove_dead_nodes()


def _optimize_subgraphs(editor: Editor) -> None:
    for node in editor.each(SubgraphNode):
        simpler = {}
        for attribute, graph in node.subgraphs.items():
            assert isinstance(graph, Graph)
            specs = node.subgraph_inputs(graph, editor.input_specs(node))
            inputs = dict(zip(graph.inputs, specs, strict=True))
            inner = Editor(graph, inputs, graph.outputs, editor.memory_limit)
            inner.folded_bytes = editor.folded_bytes
            for name, spec in inputs.items():
                if isinstance(spec, TensorSpec) and spec.value is not None:
                    inner.redirect(name, inner.new_constant(name, spec.value))
            inner.remove_dead_nodes()
            _optimize(inner)
            editor.folded_bytes = inner.folded_bytes
            simpler[attribute] = inner.graph()
        if simpler:
            editor.replace([node], node.copy(**simpler))


def _with_equal_symbols_merged(inputs: Mapping[str, Spec], found: Assumptions) -> dict[str, Spec]:
    """Fusions compare sizes by spelling, so sizes that are taken as equal get one symbol."""
    merged: dict[Symbol, Size] = {}
    for pair in found.equal:
        left, right = (substitute(size, merged) for size in pair)
        first, second = as_symbol(left), as_symbol(right)
        if first is not None and second is not None and first is not second:
            change = {second: left} if first.serial < second.serial else {first: right}
            merged = {one: substitute(size, change) for one, size in merged.items()} | change
    return {
        name: spec.with_shape([substitute(size, merged) for size in spec.shape])
        if isinstance(spec, TensorSpec)
        else spec
        for name, spec in inputs.items()
    }
