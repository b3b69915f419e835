"""The stage of a bound step, whose inputs and outputs lie in its arena."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from dataflow.planning.arena import plan_arena
from dataflow.planning.drafting import Draft
from dataflow.planning.stage import Stage
from tensor_map.errors import FeedError
from tensor_map.memory.entries import Entry
from tensor_map.sizes.specs import Spec, TensorSpec


class BoundStage(NamedTuple):
    """Where a size depends on data it only holds the inputs, and has no `outputs`."""

    stage: Stage
    inputs: dict[str, Entry]
    outputs: dict[str, Entry] | None


def finish_bound(draft: Draft, carry: Mapping[str, str]) -> BoundStage:
    """`carry` maps outputs to the inputs that they become."""
    graph = draft.root.graph
    inputs = {name: draft.root[name] for name in graph.inputs}
    outputs = None
    if draft.follow():
        outputs = _carry_over(draft, inputs, carry)
    else:
        draft.actions.clear()
    kept = [*inputs.values(), *(outputs or {}).values()]
    arena = plan_arena(inputs.values(), draft.actions, kept, reuse=True)
    entries = {name: entry for name, entry in draft.root.items() if isinstance(name, str)}
    stage = Stage(graph, draft.builder.recording, entries, [], draft.actions, [], arena)
    stage.stopped_at = draft.stopped_at
    return BoundStage(stage, inputs, outputs)


def _carry_over(
    draft: Draft, inputs: Mapping[str, Entry], carry: Mapping[str, str]
) -> dict[str, Entry]:
    """Outputs first leave the inputs' buffers, so no carry changes what another one reads."""
    own = {}
    for name, entry in zip(draft.root.graph.outputs, draft.root.outputs(), strict=True):
        own[name] = entry.like() if draft.inputs.holds(entry) else entry
        if own[name] is not entry:
            draft.actions.append(draft.builder.copy(entry, own[name], name))
    for output, name in carry.items():
        check_carry(output, own[output].spec, name, inputs[name].spec)
        draft.actions.append(draft.builder.copy(own[output], inputs[name], name))
    return own


def check_carry(output: str, made: Spec, name: str, taken: Spec) -> None:
    if type(made) is not type(taken) or (isinstance(made, TensorSpec) and made != taken):
        raise FeedError(
            f"output {output!r} is {made}, so it cannot be carried to {name!r}, {taken}"
        )
