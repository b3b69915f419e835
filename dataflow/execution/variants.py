"""A model's executors: one for its outputs, and one for each other set of names asked for."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dataflow.execution.executor import Executor
from dataflow.failures import reported_as
from dataflow.feeds import suggestion
from dataflow.graph.graph import Graph
from dataflow.loading.model import Model
from dataflow.passes.pipeline import assuming_nothing, simplify
from dataflow.planning.engine import Engine
from dataflow.planning.request import Request
from tensor_map.caching import BoundedCache
from tensor_map.constant_pool import ConstantPool
from tensor_map.errors import FeedError, ModelError
from tensor_map.specs import Spec
from tensor_map.weights import owner_of

_MOST_VARIANTS = 16


class ExecutorVariants:
    def __init__(self, model: Model, engine: Engine) -> None:
        self.model = model
        self.engine = engine
        self.settings = engine.settings
        self._pool = ConstantPool(model.disk)
        raw = model.graph
        self.main = make_executor(raw, raw.inputs, raw.outputs, engine, self._pool)
        #: By the names fetched, and the initializers that the feeds replace.
        self.variants: BoundedCache[tuple[tuple[str, ...], tuple[str, ...]], Executor]
        self.variants = BoundedCache(_MOST_VARIANTS)

    def choose(
        self, output_names: Sequence[str] | None, feeds: Mapping[str, Any]
    ) -> tuple[Executor, Mapping[str, Spec]]:
        """The executor for a call, and the inputs that it takes."""
        if not isinstance(feeds, Mapping):
            raise FeedError(f"feeds map input names to values; got {type(feeds).__name__}")
        raw = self.model.graph
        outputs = _as_names(output_names) or raw.outputs
        overridden = {n: spec for n, spec in self.model.overridable_specs.items() if n in feeds}
        inputs = raw.inputs | overridden
        if outputs == raw.outputs and not overridden:
            return self.main, inputs
        key = (outputs, tuple(overridden))
        executor = self.variants.get(key)
        if executor is None:
            for name in outputs:
                if not raw.defines(name):
                    known = dict.fromkeys([*raw.outputs, *raw.producers])
                    raise FeedError(f"the model has no value {name!r}{suggestion(name, known)}")
            executor = make_executor(raw, inputs, outputs, self.engine, self._pool)
            for dropped in self.variants.put(key, executor):
                self._forget_weights(dropped.planner.graph)
        return executor, inputs

    def give_memory_back(self) -> None:
        for executor in (self.main, *self.variants.values()):
            executor.give_memory_back()

    def _forget_weights(self, graph: Graph) -> None:
        """Those packed from the constants that only a dropped variant had."""
        kept = [one.planner.graph for one in (self.main, *self.variants.values())]
        shared = [one for other in (self.model.graph, *kept) for one in other.constants.values()]
        owners = {id(owner_of(constant)) for constant in shared}
        own = [one for one in graph.constants.values() if id(owner_of(one)) not in owners]
        self.engine.weights.forget(own)


def make_executor(
    raw: Graph,
    inputs: Mapping[str, Spec],
    outputs: Sequence[str],
    engine: Engine,
    pool: ConstantPool | None = None,
) -> Executor:
    settings = engine.settings

    @reported_as(ModelError, "simplifying the model")
    def graph_for(specs: Mapping[str, Spec]) -> Graph:
        return simplify(raw, specs, outputs, settings.memory_limit, settings.optimize, pool)

    fallback_graph = functools.cache(lambda: graph_for(assuming_nothing(inputs)))
    return Executor(
        Request(graph_for(inputs), engine, fallback_graph if settings.optimize else None)
    )


def _as_names(output_names: Any) -> tuple[str, ...]:
    if isinstance(output_names, str):
        raise FeedError(f"output names come as a list: [{output_names!r}]")
    if output_names is None:
        return ()
    names = tuple(output_names) if isinstance(output_names, Iterable) else (output_names,)
    for name in names:
        if not isinstance(name, str):
            raise FeedError(f"output names are a list of strings; got {type(name).__name__}")
    return names
