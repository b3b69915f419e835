"""Every value of one run, and the node at which its numbers first go wrong."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from dataflow.debug.show.notation import brief, brief_operator
from dataflow.debug.text import (
    BOLD,
    CYAN,
    DIM,
    RED,
    Column,
    Page,
    Report,
    TableCell,
    format_table,
    numbered,
    value_cell,
)
from dataflow.debug.trace.stepping import Stepper, TracedStep
from dataflow.debug.trace.summary import Summary, summarize
from dataflow.graph.graph import Graph
from dataflow.planning.engine import Engine
from tensor_map.errors import DataflowError
from tensor_map.sizes.specs import spec_of
from tensor_map.values import detach

_COLUMNS = (
    Column("#", right=True, style=DIM),
    Column("operator", 22, worth=6, style=CYAN),
    Column("value", 16),
    Column("type", 20, worth=12),
    *(Column(title, right=True) for title in ("min", "max", "mean")),
    Column("NaN", right=True, style=RED),
    Column("inf", right=True, style=RED),
)


class Trace(Report, Mapping[str, Any]):
    """A copy of each feed and of each node's outputs, by name.

    `steps` are in the order that they finished, so a subgraph's come before their node's.
    """

    def __init__(
        self,
        feeds: dict[str, Any],
        constant_outputs: dict[str, Any],
        steps: list[TracedStep],
        error: DataflowError | None,
        outputs: Sequence[str],
    ) -> None:
        self._outputs = outputs
        self.steps = steps
        self.error = error
        self._feeds = feeds
        self._values = feeds | constant_outputs
        for step in steps:
            self._values |= step.outputs
        self._values |= feeds  # a subgraph's names do not hide the outer ones
        for step in steps:
            self._values |= {} if step.within else step.outputs

    def __getitem__(self, name: str) -> Any:
        return detach(self._values[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def summary(self, name: str) -> Summary:
        return summarize(self._values[name])

    @property
    def first_non_finite(self) -> TracedStep | None:
        """The first step that makes a NaN or infinity from finite inputs."""
        return next((step for step in self.steps if step.makes_non_finite), None)

    @property
    def first_nan(self) -> TracedStep | None:
        """The first step that makes a NaN from inputs without one."""
        return next((step for step in self.steps if step.makes_nan), None)

    @property
    def has_fault(self) -> bool:
        """Whether a node makes a NaN or an infinity, or an output holds a NaN.

        A mask's -inf is no fault. Nor is a NaN that is fed for a missing value, and handled.
        """
        made = self.first_non_finite or self.first_nan
        reached = (self.summary(name).nans for name in self._outputs if name in self._values)
        return made is not None or any(reached)

    def to_dict(self) -> dict[str, Any]:
        return {
            "first_non_finite": self.first_non_finite and _step_data(self.first_non_finite),
            "first_nan": self.first_nan and _step_data(self.first_nan),
            "has_fault": self.has_fault,
            "error": self.error and str(self.error),
            "inputs": _values_data(self._feeds),
            "steps": list(map(_step_data, self.steps)),
        }

    def format(self, page: Page) -> str:
        rows = [["", "input", *_cells(n, one, summarize(one))] for n, one in self._feeds.items()]
        headings: dict[int, list[str]] = {}
        within: tuple[str, ...] = ()
        for step in self.steps:
            for depth, part in enumerate(step.within):
                if step.within[: depth + 1] != within[: depth + 1]:
                    heading = page.wrap(f"{part}:", " " * (2 * depth + 4))
                    headings.setdefault(len(rows) + 1, []).extend(heading)
            within = step.within
            first = numbered(step.position, brief_operator(step.op_type), len(within))
            for name, value in step.outputs.items():
                rows.append([*first, *_cells(name, value, step.summaries[name])])
        lines = []
        for index, line in enumerate(format_table(_COLUMNS, rows, page)):
            lines += [*(page.paint(one, DIM) for one in headings.get(index, ())), line]
        return "\n".join([*lines, "", *self._verdict(page)])

    def _only_masks(self) -> bool:
        unclean = [
            step.outputs[name]
            for step in self.steps
            for name, summary in step.summaries.items()
            if summary.faults
        ]
        return all(isinstance(one, np.ndarray) and (one < np.inf).all() for one in unclean)

    def _verdict(self, page: Page) -> Iterator[str]:
        faulty = [(name, summarize(value).faults) for name, value in self._feeds.items()]
        fed = [f"{name!r} ({faults})" for name, faults in faulty if faults]
        yield from page.wrap_items(fed, "The feeds are not finite: ")
        first, nan = self.first_non_finite, self.first_nan
        if first is not None:
            yield from _finding("The first NaN or infinity from finite inputs", first, page)
        if nan is not None and nan is not first:
            yield from _finding("The first NaN from inputs without one", nan, page)
        if first is None and nan is None:
            unclean = (
                step for step in self.steps if any(s.faults for s in step.summaries.values())
            )
            carrier = next(unclean, None)
            if carrier is None and not fed:
                yield "No value holds a NaN or infinity."
            elif fed:
                yield "No node makes a NaN or infinity from finite inputs."
            elif carrier is not None and self._only_masks():
                yield from page.wrap(f"No NaN, and no infinity but a mask's -inf, from {carrier}.")
            elif carrier is not None:
                yield from _finding("A NaN or infinity among the constants enters", carrier, page)
        if self.error is not None:
            yield page.paint("The trace ends here, because the next node failed.", RED)


def trace(graph: Graph, feeds: Mapping[str, Any], engine: Engine) -> Trace:
    kept = {name: detach(value) for name, value in feeds.items()}
    stored = {name: graph.constants[name] for name in graph.outputs if name in graph.constants}
    steps: list[TracedStep] = []
    try:
        Stepper(engine).run(graph, kept, steps)
    except DataflowError as error:
        return Trace(kept, stored, steps, error, graph.outputs)
    return Trace(kept, stored, steps, None, graph.outputs)


def _cells(name: str, value: Any, summary: Summary) -> list[TableCell]:
    kind = f"sequence of {len(value)}" if isinstance(value, list) else brief(spec_of(value))
    counts = [str(count or "") for count in (summary.nans, summary.infinities)]
    return [value_cell(name), kind, *summary.figures(), *counts]


def _finding(title: str, step: TracedStep, page: Page) -> Iterator[str]:
    yield from (page.paint(line, BOLD) for line in page.wrap(f"{title}: {step}"))
    for label, values in (("  reads ", step.inputs), ("  makes ", step.outputs)):
        for name, value in values.items():
            summary = summarize(value)
            span = "" if summary.mean is None else "from {} to {}".format(*summary.figures())
            facts = filter(None, [f"{name} {spec_of(value)}", span, summary.faults])
            yield from page.wrap(", ".join(facts), label)


def _step_data(step: TracedStep) -> dict[str, Any]:
    return {
        "position": step.position,
        "op_type": step.op_type,
        "name": step.name,
        "within": step.within,
        "inputs": list(step.inputs),
        "outputs": _values_data(step.outputs),
    }


def _values_data(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: {"type": str(spec_of(value)), **asdict(summarize(value))}
        for name, value in values.items()
    }
