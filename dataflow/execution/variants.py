"""A model's executors: one for its outputs, and one for each other set of names asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from dataflow.execution.executor import Executor
from dataflow.interface import Interface
from dataflow.misspellings import suggestion
from tensor_map.errors import FeedError
from tensor_map.memory.weights import owner_of
from tensor_map.process.caching import BoundedCache
from tensor_map.process.deferred import Deferred
from tensor_map.sizes.specs import Spec

if TYPE_CHECKING:
    from dataflow.execution.simplifier import Simplifier
    from dataflow.graph.graph import Graph
    from dataflow.loading.model import Model
    from dataflow.planning.engine import Engine

MOST_VARIANTS = 16


class Variant(NamedTuple):
    """The names fetched, and the initializers that the feeds replace."""

    outputs: tuple[str, ...]
    overridden: tuple[str, ...] = ()

    def inputs_in(self, interface: Interface) -> dict[str, Spec]:
        specs = interface.overridable_specs
        return interface.input_specs | {name: specs[name] for name in self.overridden}


class ExecutorVariants:
    """`resume` gives the executor for a variant that an earlier process stored, or else None."""

    def __init__(
        self,
        interface: Interface,
        simplifier: Deferred[Simplifier],
        main: Executor,
        resume: Callable[[Variant], Executor | None] = lambda variant: None,
    ) -> None:
        self.interface = interface
        self.simplifier = simplifier
        self.main = main
        self.settings = main.plans.settings
        self.main_variant = Variant(tuple(one.name for one in interface.outputs))
        self.variants: BoundedCache[Variant, Executor] = BoundedCache(MOST_VARIANTS)
        self._resume = resume

    @property
    def model(self) -> Model:
        return self.simplifier().model

    @property
    def engine(self) -> Engine:
        return self.simplifier().engine

    def choose(
        self, output_names: Sequence[str] | None, feeds: Mapping[str, Any]
    ) -> tuple[Executor, Mapping[str, Spec]]:
        """The executor for a call, and the inputs that it takes."""
        if not isinstance(feeds, Mapping):
            raise FeedError(f"feeds map input names to values; got {type(feeds).__name__}")
        overridden = tuple(name for name in self.interface.overridable_specs if name in feeds)
        variant = Variant(_as_names(output_names) or self.main_variant.outputs, overridden)
        inputs = variant.inputs_in(self.interface)
        if variant == self.main_variant:
            return self.main, inputs
        executor = self.variants.get(variant)
        if executor is None:
            executor = self._resume(variant) or self._new_executor(inputs, variant.outputs)
            for dropped in self.variants.put(variant, executor):
                self._forget_weights(_graphs_of([dropped]))
        return executor, inputs

    def give_memory_back(self) -> None:
        for executor in (self.main, *self.variants.values()):
            executor.give_memory_back()

    def _new_executor(self, inputs: Mapping[str, Spec], outputs: Sequence[str]) -> Executor:
        raw = self.model.graph
        for name in outputs:
            if not raw.defines(name):
                known = dict.fromkeys([*raw.outputs, *raw.producers])
                raise FeedError(f"the model has no value {name!r}{suggestion(name, known)}")
        return Executor(self.simplifier().request(inputs, outputs))

    def _forget_weights(self, dropped: list[Graph]) -> None:
        """Those packed from the constants that only a dropped variant had."""
        for graph in dropped:
            kept = [self.model.graph, *_graphs_of([self.main, *self.variants.values()])]
            owners = {id(owner_of(one)) for other in kept for one in other.constants.values()}
            own = [one for one in graph.constants.values() if id(owner_of(one)) not in owners]
            self.engine.weights.forget(own)


def _graphs_of(executors: Iterable[Executor]) -> list[Graph]:
    """Of those that have one in memory."""
    planners = (executor.plans.planner.if_made for executor in executors)
    return [planner.graph for planner in planners if planner is not None]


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
