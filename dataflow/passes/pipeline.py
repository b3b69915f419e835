"""Runs the passes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from dataflow.graph.graph import Arm, Graph
from dataflow.passes.cleanup.constants import fold_constant_nodes, fold_constants, page_constants
from dataflow.passes.cleanup.inlining import inline_subgraphs
from dataflow.passes.cleanup.sizes import resolve_sizes
from dataflow.passes.editor import Editor
from dataflow.passes.order import AFTER_FOLDING, BEFORE_FOLDING
from dataflow.passes.symbols import assuming_nothing, merged_symbols, with_symbols_replaced
from nodes.control_flow.conditional import If
from nodes.support.input_types import InputTypeError
from nodes.support.subgraphs import SubgraphNode
from tensor_map.dtypes import BOOL
from tensor_map.errors import ShapeError
from tensor_map.memory.constant_pool import ConstantPool
from tensor_map.process.collection import collector_paused
from tensor_map.sizes.assumptions import Assumptions
from tensor_map.sizes.dimensions import Expression
from tensor_map.sizes.specs import Spec, TensorSpec

__all__ = ["assuming_nothing", "simplify"]

_MOST_ROUNDS = 40  # each inlines one level of nesting


@collector_paused()
def simplify(
    raw: Graph,
    inputs: Mapping[str, Spec],
    outputs: Sequence[str],
    memory_limit: int,
    optimize: bool,
    pool: ConstantPool | None = None,
) -> Graph:
    """The graph that computes `outputs`, for the inputs that meet its `assumptions`."""
    editor = Editor(raw, inputs, outputs, memory_limit)
    editor.pool = pool or editor.pool
    editor.remove_dead_nodes()
    if optimize:
        fold_constant_nodes(editor)
        editor.arms = {arm: Assumptions() for arm in _arms_chosen_by_inputs(editor)}
    with Assumptions().recording() as assumptions:
        try:
            editor.determine_specs(lenient=False)
        except ShapeError as error:
            has_assumed = assumptions or any(editor.arms.values())
            if isinstance(error, InputTypeError) or not has_assumed:  # no sizes would mend it
                raise
            editor.determine_specs()
    if not optimize:
        return editor.graph()
    if merged := merged_symbols(assumptions.equal):
        editor.inputs = with_symbols_replaced(editor.inputs, merged)
        editor.arms = {arm: Assumptions() for arm in editor.arms}
        with Assumptions().recording() as assumptions:
            editor.determine_specs()
    with assumptions.recording(), np.errstate(all="ignore"):
        _optimize(editor)
    return editor.graph(assumptions)


def _arms_chosen_by_inputs(editor: Editor) -> list[Arm]:
    """A merged decoder is one such If, and feeds placeholders for what only the other arm reads."""
    arms = []
    for node in editor.each(If):
        spec = editor.inputs.get(node.inputs[0])
        if isinstance(spec, TensorSpec) and spec.dtype == BOOL and spec.size == 1:
            arms += [Arm(node.inputs[0], True), Arm(node.inputs[0], False)]
    return arms


def _optimize(editor: Editor) -> None:
    """The editor's specs are up to date, before and after."""
    for early_pass in BEFORE_FOLDING:
        early_pass(editor)
    for _ in range(_MOST_ROUNDS):
        if not fold_constants(editor) | inline_subgraphs(editor):
            break
        editor.remove_dead_nodes()
        editor.determine_specs()
    if editor.has(SubgraphNode):
        page_constants(editor)  # before the subgraphs take them in
        _optimize_subgraphs(editor)
    resolve_sizes(editor)
    for later_pass in AFTER_FOLDING:
        later_pass(editor)
        editor.remove_dead_nodes()
    page_constants(editor)


def _optimize_subgraphs(editor: Editor) -> None:
    for node in editor.each(SubgraphNode):
        simpler = {}
        for attribute, graph in node.subgraphs.items():
            assert isinstance(graph, Graph)
            specs = node.subgraph_inputs(graph, editor.input_specs(node))
            inputs = dict(zip(graph.inputs, specs, strict=True))
            arm = Arm(node.inputs[0], attribute == "then_branch") if type(node) is If else None
            if arm is not None and arm in editor.arms:
                with editor.arms[arm].recording() as assumptions:
                    simpler[attribute] = _simplified(editor, graph, _merged(inputs, assumptions))
            else:
                simpler[attribute] = _simplified(editor, graph, inputs)
        if simpler:
            editor.replace([node], node.copy(**simpler))


def _merged(inputs: Mapping[str, Spec], assumptions: Assumptions) -> dict[str, Spec]:
    """An arm's inputs, with one symbol for the sizes that it takes as equal."""
    merged = merged_symbols(assumptions.equal)
    assumptions.equal |= {(Expression({(one,): 1}), size) for one, size in merged.items()}
    return with_symbols_replaced(inputs, merged)


def _simplified(outer: Editor, graph: Graph, inputs: Mapping[str, Spec]) -> Graph:
    inner = Editor(graph, inputs, graph.outputs, outer.memory_limit)
    inner.folded_bytes, inner.folded, inner.pool = outer.folded_bytes, outer.folded, outer.pool
    for name, spec in inputs.items():
        if isinstance(spec, TensorSpec) and spec.value is not None:
            inner.redirect(name, inner.new_constant(name, spec.value))
    inner.remove_dead_nodes()
    fold_constant_nodes(inner)
    inner.determine_specs()
    _optimize(inner)
    outer.folded_bytes = inner.folded_bytes
    return inner.graph()
