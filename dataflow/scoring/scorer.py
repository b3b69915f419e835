"""Runs a model on batches of rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from dataflow.graph.graph import Graph
from dataflow.interface import NodeArg
from dataflow.scoring.matching import choose_sources
from dataflow.scoring.outputs import columns_of
from dataflow.scoring.rows import Rows, batches_of
from dataflow.scoring.sources import PerRow, Source
from tensor_map.dtypes import Array
from tensor_map.errors import ExecutionError, FeedError
from tensor_map.sizes.specs import MapSpec, Spec, TensorSpec

_MOST_ROWS, _MOST_ELEMENTS = 1024, 1 << 17  # of input, in a batch whose size is not given
_MOST_LIST_ELEMENTS = 1 << 9  # tokens, most likely, each of which the model turns into thousands
#: These round by the range of the whole batch, so a row's score would depend on its neighbours.
_MIXING_ROWS = frozenset({"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"})


class Scorable(Protocol):
    """What scoring needs of a session."""

    @property
    def raw_graph(self) -> Graph: ...

    def get_outputs(self) -> list[NodeArg]: ...

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]
    ) -> list[Any]: ...


class TableScorer:
    """Scores the batches of one table. The first batch settles which columns feed which input.

    `given` are feeds that all rows share. `batch_size` is the most rows to hand to `score`.
    """

    def __init__(
        self,
        session: Scorable,
        columns: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        given: Mapping[str, Any] | None = None,
        batch_size: int | None = None,
    ) -> None:
        for what, names in (("columns", columns), ("outputs", outputs)):
            if isinstance(names, str):
                raise FeedError(f"{what} come as a list: [{names!r}]")
        if batch_size is not None and not (isinstance(batch_size, int) and batch_size > 0):
            raise FeedError(f"the batch size is {batch_size!r}; expected a whole number above 0")
        graph = session.raw_graph
        self._session = session
        self._columns = None if columns is None else [str(name) for name in columns]
        self._given = dict(given or {})
        self.inputs = {name: one for name, one in graph.inputs.items() if name not in self._given}
        self.outputs = list(outputs or graph.outputs)
        self.sources: dict[str, Source] = {}
        if not self.inputs:
            raise FeedError("the model has no input left for rows to fill")
        declared = {one.name: one.shape for one in session.get_outputs()}
        self._keeps_whole = {name: self._may_vary(declared.get(name)) for name in self.outputs}
        takes_one_row = [_takes_one_row(name, spec) for name, spec in self.inputs.items()]
        mixes_rows = any(node.op_type in _MIXING_ROWS for node in graph.nodes)
        self._one_at_a_time = any(takes_one_row) or (mixes_rows and batch_size is None)
        self._most_list_elements = _MOST_LIST_ELEMENTS if batch_size is None else np.inf
        self.batch_size = batch_size or _usual_batch_size(self.inputs)
        self._names: list[str] | None = None  # of the columns that the first rows gave

    def score(self, rows: Rows) -> Iterator[tuple[Rows, dict[str, Array]]]:
        """The rows in order, in the parts that were run together, each with its scores."""
        if not self.sources:
            graph = self._session.raw_graph
            self.sources = choose_sources(graph, self.inputs, rows, self._columns)
        values = {name: source.read(rows) for name, source in self.sources.items()}
        for start, stop in self._parts(values, len(rows)):
            part = rows.part(start, stop)
            try:
                results = self._run(values, start, stop)
            except ExecutionError:
                self._blame_a_row(rows, values, range(start, stop))
                raise
            yield part, self._flattened(results, part)

    def _parts(self, values: Mapping[str, PerRow], count: int) -> Iterator[tuple[int, int]]:
        """Neighbours whose lists are of one shape run together. Padding would change scores."""
        if self._one_at_a_time:
            yield from itertools.pairwise(range(count + 1))
            return
        lists = [one for one in values.values() if isinstance(one, list)]
        if not lists:
            yield 0, count
            return
        for _, alike in itertools.groupby(range(count), lambda n: [x[n].shape for x in lists]):
            run = list(alike)
            elements = max(1, *(one[run[0]].size for one in lists))
            step = int(np.clip(self._most_list_elements / elements, 1, count))
            yield from itertools.pairwise([*run[::step], run[-1] + 1])

    def _run(self, values: Mapping[str, PerRow], start: int, stop: int) -> list[Any]:
        feeds = dict(self._given)
        for name, per_row in values.items():
            spec = self.inputs[name]
            has_rows = isinstance(spec, TensorSpec) and spec.rank
            feeds[name] = np.asarray(per_row[start:stop]) if has_rows else per_row[start]
        return self._session.run(self.outputs, feeds)

    def _blame_a_row(self, rows: Rows, values: Mapping[str, PerRow], suspects: range) -> None:
        for row in suspects:
            try:
                self._run(values, row, row + 1)
            except ExecutionError as error:
                raise ExecutionError(f"{rows.place(row)}: {error}") from None

    def _flattened(self, results: Sequence[Any], rows: Rows) -> dict[str, Array]:
        scores: dict[str, Array] = {}
        for name, value in zip(self.outputs, results, strict=True):
            columns = columns_of(name, value, len(rows), self._keeps_whole[name])
            if taken := scores.keys() & columns.keys():
                raise FeedError(f"two outputs make the column {min(taken)!r}: leave one out")
            scores |= columns
        if self._names is None:
            self._names = list(scores)
        elif list(scores) != self._names:
            raise FeedError(f"{rows.place(0)}: the outputs have other shapes than for earlier rows")
        return scores

    def _may_vary(self, declared: Sequence[Any] | None) -> bool:
        """Whether rows may give an output of this shape different sizes."""
        if declared is None:  # a value from inside the model
            tensors = [one for one in self.inputs.values() if isinstance(one, TensorSpec)]
            return not all(one.with_shape(one.shape[1:]).is_concrete for one in tensors)
        return not all(isinstance(size, int) for size in declared[1:])


def score(scorer: TableScorer, table: Any) -> dict[str, Array]:
    batches = batches_of(table, scorer.batch_size)
    parts = [scores for rows in batches for _, scores in scorer.score(rows)]
    if not parts:
        return {name: np.empty(0) for name in scorer.outputs}
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _takes_one_row(name: str, spec: Spec) -> bool:
    if not isinstance(spec, TensorSpec):
        return isinstance(spec, MapSpec)
    if spec.rank and isinstance(spec.shape[0], int) and spec.shape[0] != 1:
        raise FeedError(
            f"input {name!r} is {spec}, whose first axis is not for rows: export the model with "
            "an open first axis, or give this input one value for all rows"
        )
    return not spec.rank or spec.shape[0] == 1


def _usual_batch_size(inputs: Mapping[str, Spec]) -> int:
    tensors = [spec for spec in inputs.values() if isinstance(spec, TensorSpec)]
    widths = [spec.with_shape(spec.shape[1:]).size for spec in tensors]
    elements = sum(width for width in widths if isinstance(width, int))
    return min(max(_MOST_ELEMENTS // max(elements, 1), 1), _MOST_ROWS)
