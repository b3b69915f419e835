"""An executor's plans: those that an earlier process stored, and those that it makes itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from dataflow.settings import Settings
from tensor_map.memory.weights import WeightStore
from tensor_map.process.deferred import Deferred
from tensor_map.sizes.specs import Spec

if TYPE_CHECKING:
    from dataflow.machine.table import Table
    from dataflow.planning.engine import EntryPoint
    from dataflow.planning.planner import Planner


class Plans:
    """The `planner` is made only once the `stored` tables, by place, are not enough.

    Making it imports all that loading and compiling need, so nothing else here asks for it.
    """

    def __init__(
        self,
        inputs: Mapping[str, Spec],
        settings: Settings,
        weights: WeightStore,
        planner: Deferred[Planner],
        stored: Mapping[int, Sequence[Table]] | None = None,
        entry_points: Mapping[str, str] | None = None,
    ) -> None:
        self.inputs = inputs
        self.settings = settings
        self.weights = weights
        self.planner = planner
        self._stored = stored or {}
        self._entry_points = entry_points or {}

    @staticmethod
    def of(planner: Planner) -> Plans:
        engine = planner.engine
        return Plans(planner.graph.inputs, engine.settings, engine.weights, Deferred.of(planner))

    def tables_at(self, place: int) -> list[Table]:
        planner = self.planner.if_made
        stages = [] if planner is None else planner.stages_at(place)
        return [*self._stored.get(place, ()), *(stage.encoding for stage in stages)]

    def entry_point(self, name: EntryPoint) -> str:
        return self._entry_points.get(name) or self.planner().engine.entry_point(name)
