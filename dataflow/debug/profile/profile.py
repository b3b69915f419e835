"""Where the time of a run goes, by node and by operator."""

from __future__ import annotations

import json
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from dataflow.debug.profile.kernels import kernels_of, padding_in
from dataflow.debug.profile.modules import ModuleTotals, Step, module_tree
from dataflow.debug.profile.stopwatch import Stopwatch, Timing
from dataflow.debug.scopes import Scopes
from dataflow.debug.show.notation import brief, brief_operator
from dataflow.debug.text import (
    CYAN,
    DIM,
    Column,
    Page,
    Report,
    TableCell,
    count_of,
    format_seconds,
    format_table,
    name_cell,
    name_of,
    printable,
)
from dataflow.debug.watching import causes_of_replanning, describe_replanning
from dataflow.planning.request import Request
from tensor_map.errors import FeedError

Kind = TypeVar("Kind", bound="Cost")

_SECONDS = 0.3  # of runs, where their number is not given
_MOSTLY, _WORTH_A_NOTE = 0.5, 0.05  # shares of a product, and of a run
_FEWEST_RUNS, _MOST_RUNS = 5, 1000

_FIGURES = [Column(title, right=True) for title in ("time", "share", "GFLOP/s")]


@dataclass(frozen=True)
class Cost:
    """`gflops` is GFLOP/s, and None for operators other than products and convolutions."""

    op_type: str
    seconds: float
    share: float
    flops: int
    gflops: float | None

    def figures(self) -> list[TableCell]:
        rate = "" if self.gflops is None else f"{self.gflops:.1f}"
        return [format_seconds(self.seconds), f"{self.share:.1%}", rate]


@dataclass(frozen=True)
class NodeCost(Cost):
    position: int
    name: str
    engine: str
    output: str
    kernels: list[str]
    replaces: list[str]  # operators
    padding: float  # the share of a product's arithmetic that is on columns which it lacks


@dataclass(frozen=True)
class OperatorCost(Cost):
    count: int


@dataclass(frozen=True)
class ModuleCost:
    """`name` is a path. The figures include those of the modules inside."""

    name: str
    seconds: float
    share: float
    flops: int
    gflops: float | None
    count: int


class Profile(Report):
    """`nodes` are in the order that they run, and `operators` slowest first. Times are medians.

    `seconds` is the sum over the nodes, and `call_seconds` is a whole `run` that is not timed.
    `plans_again_for` names the nodes that make each new input size cost a new plan.
    """

    def __init__(
        self,
        timings: Sequence[Timing],
        call_seconds: float,
        runs: int,
        plans_again_for: list[str],
        scopes: Scopes,
    ) -> None:
        self.timings = timings
        self.plans_again_for = plans_again_for
        self.runs = runs
        self.call_seconds = call_seconds
        self.seconds = sum(timing.seconds for timing in timings)
        self.nodes = [self._node_cost(timing) for timing in timings]
        groups = defaultdict(list)
        for node in self.nodes:
            groups[node.op_type].append(node)
        self.operators = _slowest_first([self._operator_cost(one) for one in groups.values()])
        self._labels = {
            id(cost): scopes.label(one.node) for one, cost in zip(timings, self.nodes, strict=True)
        }
        self._tree = module_tree(
            Step(scopes.of(timing.node), cost.seconds, cost.flops)
            for timing, cost in zip(timings, self.nodes, strict=True)
        )
        self.modules = [self._module_cost(*one) for one in self._tree.walk()]

    def to_dict(self) -> dict[str, Any]:
        return {
            "runs": self.runs,
            "seconds": self.seconds,
            "call_seconds": self.call_seconds,
            "plans_again_for": self.plans_again_for,
            "operators": [asdict(one) for one in self.operators],
            "modules": [asdict(one) for one in self.modules],
            "nodes": [asdict(one) for one in self.nodes],
        }

    def save_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """One run made of each node's median, for Perfetto or chrome://tracing."""
        events, start = [], 0.0
        for node in self.nodes:
            span = {"ph": "X", "pid": 0, "tid": 0, "ts": start, "dur": node.seconds * 1e6}
            events.append({"name": node.op_type, "cat": node.engine, **span, "args": asdict(node)})
            start += node.seconds * 1e6
        Path(path).write_text(json.dumps({"traceEvents": events}), "utf-8")

    def format(self, page: Page, top: int = 20, by: str = "node") -> str:
        """`top` is the number of nodes to list, slowest first; 0 lists all in order.

        `by="module"` sums by the exporter's scopes instead, and then 0 keeps layers apart.
        """
        total = (
            f"{format_seconds(self.seconds)} in {count_of(len(self.nodes), 'step')}; a whole call "
            f"of run takes {format_seconds(self.call_seconds)}. "
            f"Medians of {count_of(self.runs, 'run')}."
        )
        notes = [total]
        if self.plans_again_for:
            notes += page.wrap(printable(describe_replanning(self.plans_again_for)), "Note: ")
        for node in _slowest_first(self.nodes):
            if node.padding > _MOSTLY and node.share >= _WORTH_A_NOTE:
                padding = (
                    f"Step {node.position} is {node.padding:.0%} padding: its product has too few "
                    "columns to fill a vector."
                )
                notes += page.wrap(padding, "Note: ")
        tables = self._by_module(page, bool(top)) if by == "module" else self._by_node(page, top)
        return "\n".join([*tables, "", *notes]).lstrip("\n")

    def _by_module(self, page: Page, merge_layers: bool) -> list[str]:
        rows: list[list[TableCell]] = []
        for path, module in (
            self._tree.with_layers_merged() if merge_layers else self._tree
        ).walk():
            cost = Cost("", *self._figures(module.seconds, module.flops))
            rows.append(["  " * (len(path) - 1) + module.name, str(module.steps), *cost.figures()])
        columns = [Column("module", 24, style=CYAN), Column("steps", right=True), *_FIGURES]
        return format_table(columns, rows, page)

    def _by_node(self, page: Page, top: int) -> list[str]:
        shown = _slowest_first(self.nodes)[:top] if top else self.nodes
        operator = Column("operator", 22, worth=6, style=CYAN)
        by_node = format_table(
            [
                Column("#", right=True, style=DIM),
                operator,
                Column("name", 16),
                Column("output", 12, worth=12),
                Column("engine"),
                *_FIGURES,
            ],
            [
                [
                    str(node.position),
                    brief_operator(node.op_type),
                    name_cell(self._labels[id(node)]),
                    node.output,
                    node.engine,
                    *node.figures(),
                ]
                for node in shown
            ],
            page,
        )
        if len(shown) < len(self.nodes):
            rest = self.seconds - sum(node.seconds for node in shown)
            more = count_of(len(self.nodes) - len(shown), "faster step")
            by_node.append(f"and {more}, {format_seconds(max(rest, 0))} in all")
        by_operator = format_table(
            [operator, Column("steps", right=True), *_FIGURES],
            [
                [brief_operator(one.op_type), str(one.count), *one.figures()]
                for one in self.operators
            ],
            page,
        )
        return [*by_node, "", *by_operator]

    def _node_cost(self, timing: Timing) -> NodeCost:
        node, operation = timing.node, timing.operation
        output, kernels, padding = "sized by data", [], 0.0
        if operation is not None:
            output = next((brief(entry.spec) for entry in operation.outputs if entry), "")
            kernels, padding = kernels_of(operation), padding_in(operation)
        return NodeCost(
            node.op_type,
            *self._figures(timing.seconds, timing.flops),
            timing.position,
            name_of(node),
            "native" if operation is not None and operation.is_native else "numpy",
            output,
            kernels,
            [one.op_type for one in node.originals],
            padding,
        )

    def _operator_cost(self, nodes: Sequence[NodeCost]) -> OperatorCost:
        seconds, flops = sum(one.seconds for one in nodes), sum(one.flops for one in nodes)
        return OperatorCost(nodes[0].op_type, *self._figures(seconds, flops), len(nodes))

    def _module_cost(self, path: Sequence[str], module: ModuleTotals) -> ModuleCost:
        return ModuleCost(
            "/".join(path), *self._figures(module.seconds, module.flops), module.steps
        )

    def _figures(self, seconds: float, flops: int) -> tuple[float, float, int, float | None]:
        rate = flops / seconds / 1e9 if flops and seconds else None
        return seconds, seconds / (self.seconds or 1), flops, rate


def profile(
    request: Request,
    values: Sequence[Any],
    call: Callable[[], object],
    runs: int | None,
    scopes: Scopes,
) -> Profile:
    """`call` is the same run, as its caller makes it."""
    if runs is not None and runs < 1:
        raise FeedError(f"runs is {runs}; expected at least 1")
    stopwatch = Stopwatch(request)
    stopwatch.run(values)
    stopwatch.forget_laps()
    call()
    if runs is None:
        runs = min(max(int(_SECONDS / (_seconds_of(call) or 1e-9)), _FEWEST_RUNS), _MOST_RUNS)
    for _ in range(runs):
        stopwatch.run(values)
    whole = statistics.median(_seconds_of(call) for _ in range(runs))
    causes = [str(node) for node in causes_of_replanning(request, values)]
    return Profile(list(stopwatch.timings()), whole, runs, causes, scopes)


def _seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _slowest_first(costs: Sequence[Kind]) -> list[Kind]:
    return sorted(costs, key=lambda cost: -cost.seconds)
