"""Fused nodes: as one loop or epilogue where that can be, and otherwise member by member."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dataflow.native.codegen.formulas import Formula, formula_of
from dataflow.native.context import Epilogue, Lowered, LoweringContext, lowers
from dataflow.native.declining import decline_empty
from dataflow.native.jit.calls import Call
from dataflow.native.kernels.elementwise.loops import elementwise_call
from nodes.fused.members import ElementwiseRun, Fused, WithEpilogue, operands_of
from tensor_map.memory.entries import Entry


def formula_after(
    node: Fused, first: int, stop: int, specs: Mapping[str, Any]
) -> tuple[Formula | None, list[str]]:
    """What the members after `first` and before `stop` compute from its output and other values."""
    made, members = node.members[first].outputs[0], node.members[first + 1 : stop]
    others = [name for name in operands_of(members) if name != made]
    return formula_of(members, [made, *others], specs), others


@lowers(Fused)
def lower_members(node: Fused, context: LoweringContext, *inputs: Entry) -> Lowered:
    specs = node.member_specs([entry.spec for entry in inputs])
    entries = dict(zip(node.names, inputs, strict=True))
    calls: list[Call] = []
    for member in node.members:
        name, given = member.outputs[0], [entries.get(one) for one in member.inputs]
        spec, is_last = specs[name], member is node.members[-1]
        entries[name] = context.out if is_last else context.scratch(spec.shape, spec.dtype)
        if not entries[name].size:
            decline_empty()
        calls += context.lower(member, given, [entries[name]])
    return calls


@lowers(ElementwiseRun)
def lower_run(node: ElementwiseRun, context: LoweringContext, *inputs: Entry) -> Lowered:
    specs = node.member_specs([entry.spec for entry in inputs])
    formula = formula_of(node.members, node.names, specs)
    if formula is None:
        return lower_members(node, context, *inputs)
    return elementwise_call(formula, inputs, context.out)


@lowers(WithEpilogue)
def lower_with_epilogue(node: WithEpilogue, context: LoweringContext, *inputs: Entry) -> Lowered:
    specs, head = node.member_specs([entry.spec for entry in inputs]), node.members[0]
    formula, others = formula_after(node, 0, len(node.members), specs)
    if formula is None or specs[head.outputs[0]] != context.out.spec:
        return lower_members(node, context, *inputs)
    entries = dict(zip(node.names, inputs, strict=True))
    context.epilogue = Epilogue(formula, [entries[name] for name in others])
    calls = context.lower(head, [entries.get(name) for name in head.inputs], context.outputs)
    left = context.take_epilogue()
    if left.formula:
        calls.append(elementwise_call(left.formula, [context.out, *left.inputs], context.out))
    return calls
