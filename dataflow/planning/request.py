"""What a planner is asked for."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass

from dataflow.graph.graph import Graph
from dataflow.planning.engine import Engine
from dataflow.planning.stage import Stage


class Purpose(enum.Enum):
    RUN = "the results are the caller's to keep and to change"
    SUBGRAPH = "the results go to a node, which changes no list or dict"
    BOUND_STEP = "inputs and outputs lie in the arena, and keep their contents between calls"
    LISTING = "only the inputs' shapes are known, so no element is read"


@dataclass(frozen=True)
class Request:
    """`fallback_graph` gives the graph for inputs that do not meet `graph`'s assumptions."""

    graph: Graph
    engine: Engine
    fallback_graph: Callable[[], Graph] | None = None
    purpose: Purpose = Purpose.RUN
    adapt: Callable[[Stage], None] | None = None  # may change each stage before it is encoded
    starts_exact: bool = False  # whether the first plan at each place is for its own sizes alone

    def for_subgraph(self, graph: Graph) -> Request:
        return Request(graph, self.engine, purpose=Purpose.SUBGRAPH)
