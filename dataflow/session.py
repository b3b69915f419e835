"""The session: one loaded model, and the calls on it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from dataflow.debug.listing import format_chain
from dataflow.execution.bound import BoundStep, bind
from dataflow.execution.executor import Executor
from dataflow.feeds import convert_feeds, suggestion
from dataflow.graph import Graph
from dataflow.loading.declarations import NodeArg
from dataflow.loading.files import Source
from dataflow.loading.model import Model, load_model
from dataflow.passes.pipeline import assuming_nothing, simplify
from dataflow.planning.planner import Planner
from dataflow.settings import Settings, choose_settings
from tensor_map.errors import FeedError
from tensor_map.specs import Spec

_MOST_VARIANTS = 16  # executors kept for other sets of fetched and overridden names


class InferenceSession:
    """Loads a model from a path, bytes or a ModelProto. `run` is safe from many threads.

    `engine` is "native" or "numpy" (by default `DATAFLOW_ENGINE`, or else "native"). `threads`
    caps the threads inside one step. `optimize=False` skips the passes. `memory_limit` is in bytes.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        engine: str | None = None,
        threads: int | None = None,
        optimize: bool = True,
        memory_limit: int | None = None,
    ) -> None:
        settings = choose_settings(engine, threads, optimize, memory_limit)
        self._start(load_model(path_or_bytes, settings.memory_limit), settings)

    def _start(self, model: Model, settings: Settings) -> None:
        self._model = model
        self._settings = settings
        self._output_names = list(model.graph.outputs)
        self._main = _make_executor(model.graph, model.graph.inputs, model.graph.outputs, settings)
        self._repeat = self._main.repeat
        self._variants: dict[tuple[tuple[str, ...], tuple[str, ...]], Executor] = {}

    @property
    def graph(self) -> Graph:
        """The graph that runs. Its `digraph` is a `networkx.DiGraph` of its nodes."""
        return self._main.planner.graph

    @property
    def raw_graph(self) -> Graph:
        """The graph as the file has it, before the passes."""
        return self._model.graph

    def get_inputs(self) -> list[NodeArg]:
        return list(self._model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._model.overridable)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named values, or all outputs for None. Any intermediate value may be named."""
        if output_names is None or (
            type(output_names) is list and output_names == self._output_names
        ):
            results = self._repeat(input_feed)
            if results is not None:
                return results
        executor, inputs = self._executor_for(output_names, input_feed)
        return executor.repeat(input_feed) or executor.run(convert_feeds(inputs, input_feed))

    def bind(
        self, input_feed: Mapping[str, Any], carry: Mapping[str, str] | None = None
    ) -> BoundStep:
        """A step over arrays shaped like these. `carry` maps outputs to the inputs they become."""
        executor, inputs = self._executor_for(None, input_feed)
        carry = dict(carry or {})
        for output, name in carry.items():
            if output not in self._output_names:
                raise FeedError(
                    f"carry names no output {output!r}{suggestion(output, self._output_names)}"
                )
            if name not in inputs:
                raise FeedError(f"carry names no input {name!r}{suggestion(name, inputs)}")
            if list(carry.values()).count(name) > 1:
                raise FeedError(f"carry sends two outputs to input {name!r}")
        shared = executor.planner
        planner = Planner(shared.graph, self._settings, shared.cautious, carry)
        return bind(planner, convert_feeds(inputs, input_feed))

    def read_feeds(self, *sources):
        from dataflow.debug.value_files import FeedReader

        raw = self._model.graph
        reader = FeedReader(
            raw.inputs | self._model.overridable_specs, raw.inputs, self._settings.memory_limit
        )
        for source in sources:
            reader.read(source)
        return reader.feeds

    def random_feeds(self, dims=None, seed=0, *, given=None):
        from dataflow.debug.random_feeds import choose_sizes, random_feeds

        raw = self._model.graph
        return random_feeds(
            raw, choose_sizes(raw, dims or {})[0], seed, self._settings.memory_limit
        )

    def profile(self, input_feed, *, runs=None):
        from dataflow.debug.profile import profile

        executor, inputs = self._executor_for(None, input_feed)
        values = convert_feeds(inputs, input_feed)
        feeds = dict(zip(inputs, values, strict=True))
        return profile(executor.planner, values, lambda: self.run(None, feeds), runs)

    def __str__(self) -> str:
        return format_chain(self.graph)

    def _executor_for(
        self, output_names: Sequence[str] | None, feeds: Mapping[str, Any]
    ) -> tuple[Executor, Mapping[str, Spec]]:
        if not isinstance(feeds, Mapping):
            raise FeedError(f"feeds map input names to values; got {type(feeds).__name__}")
        if isinstance(output_names, str):
            raise FeedError(f"output names come as a list: [{output_names!r}]")
        raw = self._model.graph
        outputs = tuple(() if output_names is None else output_names) or raw.outputs
        overridden = {n: spec for n, spec in self._model.overridable_specs.items() if n in feeds}
        inputs = raw.inputs | overridden
        if outputs == raw.outputs and not overridden:
            return self._main, inputs
        key = (outputs, tuple(overridden))
        executor = self._variants.get(key)
        if executor is None:
            for name in outputs:
                if not raw.defines(name):
                    known = [*raw.outputs, *raw.producers]
                    raise FeedError(f"the model has no value {name!r}{suggestion(name, known)}")
            if len(self._variants) >= _MOST_VARIANTS:
                self._variants.clear()
            executor = self._variants[key] = _make_executor(raw, inputs, outputs, self._settings)
        return executor, inputs


def _make_executor(
    raw: Graph, inputs: Mapping[str, Spec], outputs: Sequence[str], settings: Settings
) -> Executor:
    def graph_for(specs: Mapping[str, Spec]) -> Graph:
        return simplify(raw, specs, outputs, settings.memory_limit, settings.optimize)

    cautious = functools.cache(lambda: graph_for(assuming_nothing(inputs)))
    return Executor(graph_for(inputs), settings, cautious if settings.optimize else None)
