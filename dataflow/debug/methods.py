"""The methods of a session that look inside its model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dataflow.execution.variants import ExecutorVariants
from dataflow.feeds import convert_feeds
from tensor_map.errors import FeedError
from tensor_map.process.uninterrupted import LazyModule
from tensor_map.sizes.specs import is_plannable, spec_of

if TYPE_CHECKING:
    from dataflow.debug import tools
    from dataflow.debug.bench.report import Benchmark
    from dataflow.debug.compare.report import Comparison
    from dataflow.debug.explain.report import Explanation
    from dataflow.debug.profile.profile import Profile
    from dataflow.debug.show.chain import Chain
    from dataflow.debug.trace.trace import Trace
else:
    tools = LazyModule("dataflow.debug.tools")

_RUNTIMES = ("numpy", "onnxruntime")


class DebuggingCalls:
    _executors: ExecutorVariants

    def show(
        self,
        input_feed: Mapping[str, Any] | None = None,
        *,
        dims: Mapping[str, int] | None = None,
        raw: bool = False,
        fold: bool = True,
        match: str | None = None,
        around: str | None = None,
    ) -> Chain:
        """The chain, to print. With feeds, or sizes by name in `dims`, it has its plan too.

        A long one has its repeated blocks folded. `match`, a regular expression, and `around`, the
        name of a node or value, cut it down instead.
        """
        scopes = tools.Scopes(self._executors.model.outline)
        return self._chain(input_feed, dims, raw).viewed(scopes, fold, match, around)

    def _chain(
        self, input_feed: Mapping[str, Any] | None, dims: Mapping[str, int] | None, raw: bool
    ) -> Chain:
        graph, engine = self._executors.model.graph, self._executors.engine
        executor, inputs = self._executors.choose(None, {} if input_feed is None else input_feed)
        if input_feed is None and dims is None:
            return tools.Chain(graph if raw else executor.planner.graph, len(graph))
        if input_feed is not None and dims:
            raise FeedError("give feeds or dims, not both")
        if raw:
            plain = engine.with_settings(optimize=False)
            executor = tools.make_executor(graph, inputs, graph.outputs, plain)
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

    def to_html(self, input_feed: Mapping[str, Any] | None = None, *, title: str = "") -> str:
        """A page that needs no other file: the chain and, with feeds, what a run shows."""
        chain, title = self.show(input_feed), title or self._executors.model.metadata.graph_name
        if input_feed is None:
            return tools.page_of(chain, title)
        executor, inputs = self._executors.choose(None, input_feed)
        summaries = tools.summaries_of(executor.request, convert_feeds(inputs, input_feed))
        return tools.page_of(chain, title, self.profile(input_feed), summaries)

    def fetch(self, names: Sequence[str], input_feed: Mapping[str, Any]) -> dict[str, Any]:
        """Values by name, or by position as `show` prints it: `#17`, or `#17.1` for the second."""
        return tools.fetch(self._executors, names, input_feed)

    def trace(self, input_feed: Mapping[str, Any], *, partial: bool = False) -> Trace:
        """Runs the model's own nodes one by one, and keeps every value.

        With `partial`, a node that fails ends the trace, and its error is kept in `error`.
        """
        feeds = self._complete(input_feed)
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
            executor.request,
            values,
            lambda: executor.repeat(feeds) or executor.run(values),
            runs,
            tools.Scopes(self._executors.model.outline),
        )

    def explain(self, input_feed: Mapping[str, Any]) -> Explanation:
        """What is slow in a call with these feeds and what to do about it, costliest first."""
        run = tools.as_contestant(self).call
        return tools.explain(self._executors, input_feed, self.profile(input_feed), run)

    def compare(
        self,
        input_feed: Mapping[str, Any],
        against: Any = "numpy",
        *,
        rtol: float | None = None,
        atol: float | None = None,
        min_snr: float | None = None,
    ) -> Comparison:
        """Checks each node's outputs against "numpy" or "onnxruntime", run without passes.

        Against another model or session, an .npz file or a dict, it matches values by name.
        """
        model, tolerance = self._executors.model, tools.Tolerance.checked(rtol, atol)
        executor, inputs = self._executors.choose(None, input_feed)
        feeds = dict(zip(inputs, convert_feeds(inputs, input_feed), strict=True))
        if isinstance(against, str) and against in _RUNTIMES:
            if min_snr is not None:
                raise FeedError(
                    "a least signal-to-noise ratio is for another model or saved values"
                )
            return tools.compare_with_runtime(model, executor, feeds, against, tolerance)
        ours = tools.values_of_session("this model", self, feeds)
        theirs = tools.values_of(against, feeds, self._open_alike)
        return tools.compare_by_name(model.graph, ours, theirs, tolerance, min_snr)

    def bench(
        self,
        input_feed: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        against: Any = "onnxruntime",
        *,
        dims: Mapping[str, int | Sequence[int]] | None = None,
        seed: int = 0,
        seconds: float = 1.0,
        rtol: float | None = None,
        atol: float | None = None,
        min_snr: float | None = None,
    ) -> Benchmark:
        """Checks that a rival's answers agree, then times both in turns, for `seconds` a row.

        The rival is "onnxruntime", "numpy", another model or session, a function, or None. Calls go
        round a list of feeds. Inputs that are not fed are random, with a row for each of `dims`.
        """
        if dims or input_feed is None:
            pool = tools.as_pool({} if input_feed is None else input_feed)
            cases = [
                tools.Case([self.random_feeds(sizes, seed, given=one) for one in pool], sizes)
                for sizes in tools.size_combinations(dims or {})
            ]
        else:
            cases = [tools.Case(tools.as_pool(input_feed))]
        agreement = tools.Agreement(tools.Tolerance.checked(rtol, atol), min_snr)
        if isinstance(against, str) and against in _RUNTIMES:
            agreement = agreement._replace(by_node=lambda one: not self.compare(one, against).first)
        threads = self._executors.settings.threads
        rival = tools.choose_rival(against, self._executors.model, threads, self._open_alike)
        ours = tools.as_contestant(self, "dataflow")._replace(prepare=self._complete)
        return tools.bench(ours, rival, cases, seconds, agreement, threads)

    def read_feeds(self, *sources: str | os.PathLike[str], convert: bool = True) -> dict[str, Any]:
        """From .npy, .npz, .pb and .json files, test data folders, `NAME=FILE` and `NAME=JSON`.

        Without `convert`, arrays keep the types that they were saved in.
        """
        model = self._executors.model
        inputs = model.graph.inputs | model.overridable_specs
        reader = tools.FeedReader(inputs, model.graph.inputs, self._executors.settings.memory_limit)
        for source in sources:
            reader.read(source)
        kept = {n: one for n, one in reader.feeds.items() if not convert and hasattr(one, "dtype")}
        return self._converted(reader.feeds) | kept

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

    def _open_alike(self, source: Any, **changes: Any) -> Any:
        """A session for another model, with this one's settings. It is of no user's subclass."""
        settings, lineage = self._executors.settings, type(self).__mro__
        make = next(one for one in lineage if DebuggingCalls in one.__bases__)
        names = ("engine", "threads", "optimize", "memory_limit")
        return make(source, **{name: getattr(settings, name) for name in names} | changes)

    def _complete(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Feeds for all of the inputs, in their types."""
        _, inputs = self._executors.choose(None, feeds)
        return dict(zip(inputs, convert_feeds(inputs, feeds), strict=True))

    def _converted(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Feeds for some of the inputs, in their types."""
        _, inputs = self._executors.choose(None, feeds)
        fed = {name: spec for name, spec in inputs.items() if name in feeds}
        return dict(
            zip(fed, convert_feeds(fed if len(fed) == len(feeds) else inputs, feeds), strict=True)
        )
