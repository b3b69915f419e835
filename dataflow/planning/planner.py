"""Finds the stage for some inputs: an exact one, a template that they fit, or else a new one."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from dataflow.planning.actions import flatten
from dataflow.planning.drafting import Draft, Request
from dataflow.planning.inputs import NeedsElements
from dataflow.planning.signature import Signature
from dataflow.planning.stage import Stage, Start
from dataflow.steady_state import NotSteadyError, announce
from nodes.node import Node
from tensor_map.caching import BoundedCache
from tensor_map.collection import collector_paused
from tensor_map.interruptions import reraise_interruption
from tensor_map.recording import Guard, Recording, Replayed

PLAN_BUDGET = 32 << 20  # bytes of plans kept for each graph
_MOST_TEMPLATES = 16  # for inputs of one kind; each is tried in turn


class _Kept(NamedTuple):
    stage: Stage
    cost: int  # about how many bytes it takes


class Planner:
    """Any number of threads may use it. At worst, two of them make the same plan."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.engine = request.engine
        self.graph = request.graph
        self.start = Start(self.graph, self.graph.first, self.graph.inputs)
        #: By start, and then by a signature or by the kind of inputs that templates share.
        self._kept: BoundedCache[tuple[Start, Hashable], list[_Kept]] = BoundedCache(PLAN_BUDGET)

    def stage(self, start: Start, signature: Signature) -> tuple[Stage, Replayed]:
        """The stage, and what its recorded sizes are here. It may raise `NeedsElements`."""
        if exact := self._kept.get((start, signature)):
            return exact[0].stage, exact[0].stage.recording.as_recorded()
        kind, numbers = signature.split()
        templates, reason = self._kept.get((start, kind)) or [], "these are the first such inputs"
        for template in templates:
            replayed = template.stage.recording.replay(numbers)
            if not isinstance(replayed, Guard):
                return template.stage, replayed
            reason = f"a guard of {replayed.cause or 'the inputs'} fails: {replayed.condition}"
        announce("planning", reason)
        kept = (
            self._template(start, signature) if start.sizes_vary else self._plan(start, signature)
        )
        start.sizes_vary = True
        if kept.stage.recording.is_template:
            templates = [kept, *templates[: _MOST_TEMPLATES - 1]]
            while sum(one.cost for one in templates) > PLAN_BUDGET and len(templates) > 2:
                templates.pop()
            self._kept.put((start, kind), templates, sum(one.cost for one in templates))
        if kept.stage.pinned_by or not kept.stage.recording.is_template:
            self._kept.put((start, signature), [kept], kept.cost)
        return kept.stage, kept.stage.recording.as_recorded()

    def _template(self, start: Start, signature: Signature) -> _Kept:
        recording = Recording()
        try:
            return self._plan(start, signature, recording)
        except (NeedsElements, NotSteadyError):
            raise
        except Exception as error:  # if the inputs are at fault, the exact plan says why
            reraise_interruption(error)
            cause = recording.cause
        kept = self._plan(start, signature)
        kept.stage.pinned_by = [cause] if isinstance(cause, Node) else []
        return kept

    def _plan(self, start: Start, signature: Signature, template: Recording | None = None) -> _Kept:
        recording = template or Recording()
        # Weights that are packed may hold anything, so NumPy is kept quiet.
        with recording.active(), np.errstate(all="ignore"), collector_paused():
            stage = Draft(self.request, start, signature, recording, template is not None).finish()
            causes = [guard.cause for guard in recording.guards if guard.pins]
            stage.pinned_by = [cause for cause in dict.fromkeys(causes) if isinstance(cause, Node)]
            if self.request.adapt is not None:
                self.request.adapt(stage)
            table_bytes = min(self.engine.encode(stage), PLAN_BUDGET // _MOST_TEMPLATES)
        steps = sum(1 for _ in flatten(stage.actions))
        return _Kept(stage, 2000 + 500 * len(stage.entries) + 1500 * steps + table_bytes)
