"""The session: one loaded model, and the calls that run it."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dataflow import pickles
from dataflow.debug.methods import DebuggingCalls
from dataflow.execution.binding import BindingCalls
from dataflow.execution.variants import ExecutorVariants, Variant
from dataflow.feeds import convert_feeds
from dataflow.forking import pack_before_forking
from dataflow.interface import Metadata, NodeArg
from dataflow.prepared.identity import identify
from dataflow.prepared.methods import PreparingCalls
from dataflow.prepared.reading import resume
from dataflow.scoring.methods import ScoringCalls
from dataflow.settings import Settings, choose_memory_limit, choose_settings
from dataflow.sources import Source
from dataflow.stand_in import replacement
from dataflow.stand_in.environment import check_providers
from dataflow.stand_in.methods import OnnxruntimeCalls, copied
from dataflow.stand_in.options import (
    SessionOptions,
    asks_to_shrink,
    check_run_options,
    stopping_for,
)
from dataflow.stand_in.reading_options import (
    check_keywords,
    check_not_cancelled,
    checked_options,
    models_carry_options,
    options_from,
    options_in_model,
    plain_options,
    threads_in,
    with_supplied_data,
)
from tensor_map.process.uninterrupted import LazyModule, imported

if TYPE_CHECKING:
    from dataflow import fresh
    from dataflow.graph.graph import Graph
    from dataflow.loading.model import Model
else:
    fresh = LazyModule("dataflow.fresh")

_REBUILT = (  # when a session is unpickled
    *("_executors", "_output_names", "_main", "_repeat", "_identity", "_keeper"),
    *("_recorder", "_added_initializers"),
)


class InferenceSession(
    BindingCalls, DebuggingCalls, OnnxruntimeCalls, PreparingCalls, ScoringCalls
):
    """Loads a model from a path, bytes or a ModelProto. `run` is safe from many threads.

    `engine` is "native" or "numpy" (by default `DATAFLOW_ENGINE`, or else "native"). `threads`
    caps the threads inside one step. `optimize=False` skips the passes. `memory_limit` is in bytes.
    These keywords go before `sess_options`. A session pickles with its weights.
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
        optimize: bool | None = None,
        memory_limit: int | None = None,
        **kwargs: Any,
    ) -> None:
        started_ns = time.time_ns()
        check_providers(providers)
        check_keywords(kwargs)
        given = checked_options(sess_options)
        source = with_supplied_data(path_or_bytes, given)
        limit, asked = choose_memory_limit(memory_limit), (engine, threads, optimize, memory_limit)
        self._model_path = (
            os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        )
        options = self._choose(plain_options(given), *asked)
        settings = self._settings(limit)
        self._identity = (
            None if models_carry_options() else identify(source, settings, memory_limit)
        )
        self._keeper = self._identity and resume(self._identity, settings)
        if self._keeper is not None:
            self._start(self._keeper.executors)
            self._keeper.watch(self)
        else:
            model = fresh.load_model(source, limit)
            check_not_cancelled(given)
            if carried := options_in_model(model.metadata.custom_metadata_map):
                options = self._choose(plain_options(given) | carried, *asked)
                settings = self._settings(limit)
            self._start(fresh.executors_for(model, settings))
            self._keep_if_seen_before((time.time_ns() - started_ns) / 1e9)
        self._keep_added_initializers(given)
        if options.optimized_model_filepath:
            imported("dataflow.stand_in.saving").save_model(self._model, options)
        if options.enable_profiling:
            profiling = imported("dataflow.stand_in.profiling")
            self._recorder = profiling.Recorder(options.profile_file_prefix, started_ns)

    def _choose(
        self,
        plain: dict[str, Any],
        engine: str | None,
        threads: int | None,
        optimize: bool | None,
        memory_limit: int | None,
    ) -> SessionOptions:
        """Keeps the options, and the keywords that overrule them."""
        options = options_from(plain)
        threads = threads_in(options) if threads is None else threads
        optimize = bool(options.graph_optimization_level if optimize is None else optimize)
        self._plain_options, self._choices = plain, (engine, threads, optimize, memory_limit)
        return options

    def _settings(self, memory_limit: int) -> Settings:
        keeps_memory = SessionOptions(**self._plain_options).enable_cpu_mem_arena
        engine, threads, optimize, _ = self._choices
        return choose_settings(engine, threads, optimize, memory_limit, bool(keeps_memory))

    def _start(self, executors: ExecutorVariants) -> None:
        """Makes all that a pickle leaves out."""
        self._executors, self._recorder, self._added_initializers = executors, None, {}
        self._output_names = list(executors.main_variant.outputs)
        self._main = executors.main
        self._repeat = self._main.repeat
        pack_before_forking(self)

    @property
    def _model(self) -> Model:
        return self._executors.model

    @property
    def graph(self) -> Graph:
        """The graph that runs. Its `digraph` is a `networkx.DiGraph` of its nodes."""
        return self._main.planner.graph

    @property
    def raw_graph(self) -> Graph:
        """The graph as the file has it, before the passes."""
        return self._model.graph

    def get_inputs(self) -> list[NodeArg]:
        return list(map(copied, self._executors.interface.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(copied, self._executors.interface.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(copied, self._executors.interface.overridable))

    def get_modelmeta(self) -> Metadata:
        return self._executors.interface.metadata

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named values, or all outputs for None or []. Any intermediate value may be named."""
        if run_options is not None:
            return self._run_with_options(output_names, input_feed, run_options)
        if output_names is None:
            results = self._repeat(input_feed)
        else:
            results = self._repeat_named(output_names, input_feed)
        if results is not None:
            return results
        return self._run_anew(output_names, input_feed)

    def _run_with_options(self, output_names: Any, input_feed: Any, run_options: Any) -> list[Any]:
        check_run_options(run_options)
        names = [] if output_names is None else output_names
        try:
            with stopping_for(run_options):
                results = self._repeat_named(names, input_feed)
                return self._run_anew(names, input_feed) if results is None else results
        finally:
            if asks_to_shrink(run_options):
                self._executors.give_memory_back()

    def _run_anew(self, output_names: Any, input_feed: Mapping[str, Any]) -> list[Any]:
        """For a call that repeats none. A run that is being recorded leaves nothing to repeat."""
        if isinstance(output_names, str) and not output_names:
            output_names = None
        executor, inputs = self._executors.choose(output_names, input_feed)
        values, recorder = convert_feeds(inputs, input_feed), self._recorder
        if recorder is not None:
            return recorder.run(executor, values)
        executor.learn_to_convert(input_feed)
        return executor.run(values)

    def _repeat_named(self, output_names: Any, input_feed: Any) -> list[Any] | None:
        if type(output_names) is not list:
            return None
        if output_names == self._output_names or not output_names:
            return self._repeat(input_feed)
        try:
            known = self._executors.variants.get(Variant(tuple(output_names)))
        except TypeError:  # they are no names
            return None
        return None if known is None else known.repeat(input_feed)

    def __getstate__(self) -> dict[str, Any]:
        """The model and the choices made. Defaults and kernels are left to the next machine."""
        state = {name: value for name, value in vars(self).items() if name not in _REBUILT}
        source = (self._model.outline, self._model.graph.constants)
        return state | {"_format": pickles.FORMAT, "_source": source}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(pickles.session_state(state))
        source = fresh.filled_in(*vars(self).pop("_source"))
        limit = choose_memory_limit(self._choices[-1])
        self._identity = self._keeper = None
        self._start(fresh.executors_for(fresh.load_model(source, limit), self._settings(limit)))


def replace_onnxruntime() -> None:
    """From now on, `import onnxruntime` in this process gives this runtime."""
    replacement.install(InferenceSession)
