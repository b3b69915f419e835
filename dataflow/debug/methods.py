"""The methods of a session that look inside its model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dataflow.execution.variants import ExecutorVariants, make_executor
from dataflow.feeds import convert_feeds
from tensor_map.errors import FeedError
from tensor_map.sheltering import LazyModule
from tensor_map.specs import is_plannable, spec_of

if TYPE_CHECKING:
    from dataflow.debug import tools
    from dataflow.debug.compare.compare import Comparison
    from dataflow.debug.profile.profile import Profile
    from dataflow.debug.show.chain import Chain
    from dataflow.debug.trace.trace import Trace
else:
    tools = LazyModule("dataflow.debug.tools")


class DebuggingCalls:
    _executors: ExecutorVariants

    def show(
        self,
        input_feed: Mapping[str, Any] | None = None,
        *,
        dims: Mapping[str, int] | None = None,
        raw: bool = False,
    ) -> Chain:
        """The chain, to print. With feeds, or sizes by name in `dims`, it has its plan too."""
        graph, engine = self._executors.model.graph, self._executors.engine
        executor, inputs = self._executors.choose(None, {} if input_feed is None else input_feed)
        if input_feed is None and dims is None:
            return tools.Chain(graph if raw else executor.planner.graph, len(graph))
        if input_feed is not None and dims:
            raise FeedError("give feeds or dims, not both")
        if raw:
            plain = engine.with_settings(optimize=False)
            executor = make_executor(graph, inputs, graph.outputs, plain)
        if input_feed is not None:
            watcher, values = tools.Watcher(executor.request), convert_feeds(inputs, input_feed)
            watcher.run(values)
            stages, causes = watcher.stages, tools.causes_of_replanning(executor.request, values)
        else:
            specs = tools.choose_sizes(graph, dims or {})
            for name, spec in specs.items():
                if not is_plannable(spec):
                    raise FeedError(f"input {name!r} declares no shape: give feeds, not sizes")
            stages, causes = tools.first_stage_for(executor.request, list(specs.values()))
        return tools.Chain(stages[0].graph, len(graph), stages, causes)

    def trace(self, input_feed: Mapping[str, Any], *, partial: bool = False) -> Trace:
        """Runs the model's own nodes one by one, and keeps every value.

        With `partial`, a node that fails ends the trace, and its error is kept in `error`.
        """
        _, inputs = self._executors.choose(None, input_feed)
        feeds = dict(zip(inputs, convert_feeds(inputs, input_feed), strict=True))
        traced = tools.trace(self._executors.model.graph, feeds, self._executors.engine)
        if traced.error is not None and not partial:
            raise traced.error
        return traced

    def profile(self, input_feed: Mapping[str, Any], *, runs: int | None = None) -> Profile:
        """Times each step, over `runs` runs or else about a third of a second's."""
        executor, inputs = self._executors.choose(None, input_feed)
        values = convert_feeds(inputs, input_feed)
        feeds = dict(zip(inputs, values, strict=True))
        return tools.profile(
            executor.request, values, lambda: executor.repeat(feeds) or executor.run(values), runs
        )

    def compare(
        self,
        input_feed: Mapping[str, Any],
        against: str = "numpy",
        *,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> Comparison:
        """Checks each node's outputs against "numpy" or "onnxruntime", run without passes."""
        executor, inputs = self._executors.choose(None, input_feed)
        feeds = dict(zip(inputs, convert_feeds(inputs, input_feed), strict=True))
        return tools.compare(self._executors.model, executor, feeds, against, rtol, atol)

    def read_feeds(self, *sources: str | os.PathLike[str]) -> dict[str, Any]:
        """From .npy, .npz, .pb and .json files, test data folders, `NAME=FILE` and `NAME=JSON`."""
        model = self._executors.model
        inputs = model.graph.inputs | model.overridable_specs
        reader = tools.FeedReader(inputs, model.graph.inputs, self._executors.settings.memory_limit)
        for source in sources:
            reader.read(source)
        return self._converted(reader.feeds)

    def random_feeds(
        self,
        dims: Mapping[str, int] | None = None,
        seed: int = 0,
        *,
        given: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """The feeds that are `given`, and seeded values that fit the other inputs."""
        graph = self._executors.model.graph
        feeds = self._converted(given or {})
        specs = tools.choose_sizes(
            graph, dims or {}, {name: spec_of(one) for name, one in feeds.items()}
        )
        missing = {name: spec for name, spec in specs.items() if name not in feeds}
        return feeds | tools.random_feeds(
            graph, missing, seed, self._executors.settings.memory_limit
        )

    def __str__(self) -> str:
        return str(self.show())

    def _repr_html_(self) -> str:
        return self.show()._repr_html_()

    def _converted(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Feeds for some of the inputs, in their types."""
        _, inputs = self._executors.choose(None, feeds)
        fed = {name: spec for name, spec in inputs.items() if name in feeds}
        return dict(
            zip(fed, convert_feeds(fed if len(fed) == len(feeds) else inputs, feeds), strict=True)
        )
