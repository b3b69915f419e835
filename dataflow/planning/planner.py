"""Plans a graph's stages, and keeps the plans that were used last."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from dataflow.graph.fitting import fits
from dataflow.graph.graph import Graph
from dataflow.planning.lifetimes import place_buffers
from dataflow.planning.stage import Action, Stage
from dataflow.planning.stage_builder import Entries, StageBuilder, look_up
from dataflow.settings import Settings
from tensor_map.entries import Entry
from tensor_map.errors import FeedError
from tensor_map.memory import check_memory
from tensor_map.specs import MapSpec, Spec, TensorSpec

PLAN_BUDGET = 24 << 20  # bytes of plans kept for each graph

Signature: TypeAlias = tuple[Spec, ...]


class Planner:
    """With `carry`, it plans for a bound step: inputs are kept, and carried outputs copied back.

    `fallback_graph` gives the graph to use where the inputs do not meet `graph`'s assumptions.
    """

    def __init__(
        self,
        graph: Graph,
        settings: Settings,
        fallback_graph: Callable[[], Graph] | None = None,
        carry: Mapping[str, str] | None = None,
    ) -> None:
        self.graph = graph
        self.settings = settings
        self.fallback_graph = fallback_graph
        self.carry = carry
        self._stages: OrderedDict[Hashable, Stage] = OrderedDict()
        self._cost = 0
        self._lock = threading.Lock()

    def stage(self, previous: Stage | None, signature: Signature) -> Stage:
        """The first stage for such inputs, or the one after `previous` for such barrier outputs."""
        key = (previous, signature)
        stage = self._stages.get(key) or self._plan(previous, signature)
        if self._lock.acquire(blocking=False):  # never waited for, so a fork cannot strand anyone
            try:
                self._remember(key, stage)
            finally:
                self._lock.release()
        return stage

    def _remember(self, key: Hashable, stage: Stage) -> None:
        if key not in self._stages:
            self._stages[key] = stage
            self._cost += stage.cost
        self._stages.move_to_end(key)
        while self._cost > PLAN_BUDGET and len(self._stages) > 1:
            self._cost -= self._stages.popitem(last=False)[1].cost

    def _plan(self, previous: Stage | None, signature: Signature) -> Stage:
        entries: Entries = {}
        if previous is None:
            graph, depth = self._graph_for(signature), 0
            start, names = graph.first, tuple(graph.inputs)
            pairs = zip(graph.inputs.values(), signature, strict=True)  # a dict has no dtypes
            signature = tuple(one if isinstance(one, MapSpec) else given for one, given in pairs)
        else:
            assert previous.barrier is not None
            graph, depth = previous.graph, previous.depth + 1
            start, names = previous.barrier.next, previous.barrier.outputs
            entries = _still_needed(graph, previous.entries, graph.positions[previous.barrier] + 1)
        inputs = [
            Entry(spec, depth, graph.specs.get(name)) if name else None
            for name, spec in zip(names, signature, strict=False)
        ]
        arriving = {name: entry for name, entry in zip(names, inputs, strict=False) if entry}
        fed = arriving if previous is None else previous.fed
        entries |= arriving

        builder = StageBuilder(self.settings, depth, warms_up=not self._stages)
        actions: list[Action] = []
        with np.errstate(all="ignore"):  # weights that are packed may hold anything
            barrier = builder.follow(graph, start, entries, actions)
        outputs: list[Entry] = []
        if barrier is None:
            outputs = [look_up(graph, entries, name) for name in graph.outputs]
            if self.carry is not None:
                outputs = self._carry_over(builder, fed, outputs, actions)
            kept = list(outputs)
        else:
            kept = list(_still_needed(graph, entries, graph.positions[barrier]).values())
        kept += () if self.carry is None else fed.values()
        layout = place_buffers(depth, arriving.values(), actions, kept, self.settings.reuse_memory)
        check_memory(layout.nbytes, self.settings.memory_limit, "the arena for these inputs")
        stage = Stage(graph, depth, inputs, fed, entries, actions, barrier, outputs, layout)
        if self.settings.engine == "native":
            from dataflow.native.engine import encode

            encode(stage, self.settings)
        return stage

    def _graph_for(self, signature: Signature) -> Graph:
        return (
            self.graph
            if self.fallback_graph is None or fits(self.graph, signature)
            else self.fallback_graph()
        )

    def _carry_over(
        self, builder: StageBuilder, fed: Entries, outputs: Sequence[Entry], actions: list[Action]
    ) -> list[Entry]:
        """Outputs first leave the inputs' buffers, so no carry changes what another one reads."""
        buffers = {entry.buffer for entry in fed.values()}
        own = {}
        for name, entry in zip(self.graph.outputs, outputs, strict=True):
            own[name] = builder.like(entry) if entry.buffer in buffers else entry
            if own[name] is not entry:
                actions.append(builder.copy(entry, own[name], name))
        for output, name in (self.carry or {}).items():
            made, taken = own[output].spec, fed[name].spec
            if type(made) is not type(taken) or (isinstance(made, TensorSpec) and made != taken):
                raise FeedError(
                    f"output {output!r} is {made}, so it cannot be carried to {name!r}, {taken}"
                )
            actions.append(builder.copy(own[output], fed[name], name))
        return [own[name] for name in self.graph.outputs]


def _still_needed(graph: Graph, entries: Entries, position: int) -> Entries:
    reads = graph.last_reads
    return {name: entry for name, entry in entries.items() if reads.get(name, -1) >= position}
